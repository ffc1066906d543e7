//! Building the router.

use std::fmt;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::{Router, middleware};
use dq_core::{Queue, TopicName};

use crate::app::App;
use crate::problem::Problem;
use crate::redaction::Redaction;
use crate::{Access, actions, api, assets, guard, pages};

/// The dashboard and the API of one queue. See [the crate](crate) for an example.
#[must_use = "call `router`"]
pub struct Dashboard {
    queue: Queue,
    access: Access,
    title: String,
    max_body: usize,
    redaction: Redaction,
}

impl Dashboard {
    /// It makes no call to the store while nobody looks.
    pub fn new(queue: Queue, access: Access) -> Self {
        Self { queue, access, title: String::new(), max_body: 8 << 20, redaction: Redaction::default() }
    }

    /// A name at the top of every page, such as `shop, production`.
    pub fn title(self, title: impl Into<String>) -> Self {
        Self { title: title.into(), ..self }
    }

    /// The largest request, in bytes. The default is 8 MiB.
    pub fn max_body(self, max_body: usize) -> Self {
        Self { max_body, ..self }
    }

    /// What pages and the API show in place of each payload, which it gets as its codec encoded it.
    ///
    /// ```
    /// use dq_memory::{MemoryStore, Queue};
    /// use dq_web::{Access, Dashboard, Role};
    ///
    /// let router = Dashboard::new(Queue::new(MemoryStore::new()), Access::open(["localhost"], Role::ReadOnly))
    ///     .show_payload(|_topic, bytes| format!("{} bytes", bytes.len()))
    ///     .show_header(|_topic, name, value| (name != "authorization").then(|| value.into()))
    ///     .show_error(|_topic, error| error.split(':').take(1).collect())
    ///     .router()?;
    /// # Ok::<(), dq_memory::Error>(())
    /// ```
    pub fn show_payload(
        mut self,
        show: impl Fn(&TopicName, &[u8]) -> String + Send + Sync + 'static,
    ) -> Self {
        self.redaction.payloads = Some(Box::new(show));
        self
    }

    /// The same for each header's value, given its name; `None` leaves it out. Only a value that this leaves as it is
    /// can be searched for.
    pub fn show_header(
        mut self,
        show: impl Fn(&TopicName, &str, &str) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.redaction.headers = Some(Box::new(show));
        self
    }

    /// The same for each error of a message. It turns the search by error off, which would give the text away.
    pub fn show_error(mut self, show: impl Fn(&TopicName, &str) -> String + Send + Sync + 'static) -> Self {
        self.redaction.errors = Some(Box::new(show));
        self
    }

    /// The router, to serve as it is or to mount with [`Router::nest_service`].
    ///
    /// # Errors
    ///
    /// If the access is invalid, such as a token that is too short.
    pub fn router(self) -> dq_core::Result<Router> {
        let Self { queue, access, title, max_body, redaction } = self;
        let app = Arc::new(App::new(queue, access.checked()?, title, max_body, redaction));
        let wrong_method =
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this address does not take that method");
        let guarded = (pages::routes().merge(actions::routes()).merge(api::routes()))
            .fallback(Problem::not_found("there is nothing at this address"))
            .method_not_allowed_fallback(wrong_method)
            .layer(middleware::from_fn_with_state(app.clone(), guard::authorize));
        let all = guarded.merge(guard::public_routes()).merge(assets::routes());
        Ok(all.layer(middleware::from_fn_with_state(app.clone(), guard::protect)).with_state(app))
    }
}

impl fmt::Debug for Dashboard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dashboard").field("title", &self.title).finish_non_exhaustive()
    }
}
