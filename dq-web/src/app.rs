//! What all requests share.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use dq_core::{Node, Overview, Queue, TopicName};
use http_body_util::{BodyExt, LengthLimitError, Limited};

use crate::cache::Cache;
use crate::link::Link;
use crate::problem::{Problem, Result};
use crate::redaction::Redaction;
use crate::samples::Samples;
use crate::survey::Survey;
use crate::tasks::Tasks;
use crate::{Access, Role};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct App {
    pub queue: Queue,
    pub access: Access,
    pub title: String,
    max_body: usize,
    pub redaction: Redaction,
    pub pages: Cache<(Link, Role), Bytes>,
    /// By topic and cap.
    snapshots: Cache<(TopicName, u64), Arc<Snapshot>>,
    pub survey: Arc<Survey>,
    pub samples: Arc<Samples>,
    pub tasks: Tasks,
}

/// How a topic stands.
pub(crate) struct Snapshot {
    pub now: SystemTime,
    pub overview: Overview,
    pub nodes: Vec<Node>,
}

impl App {
    pub(crate) fn new(
        queue: Queue,
        access: Access,
        title: String,
        max_body: usize,
        redaction: Redaction,
    ) -> Self {
        let (pages, snapshots, tasks) = Default::default();
        let samples = Arc::<Samples>::default();
        let survey = Arc::new(Survey::new(queue.clone(), samples.clone()));
        Self { queue, access, title, max_body, redaction, pages, snapshots, survey, samples, tasks }
    }

    pub(crate) async fn snapshot(&self, topic: &TopicName, cap: u64) -> Result<Arc<Snapshot>> {
        let (queue, samples, name) = (self.queue.clone(), self.samples.clone(), topic.clone());
        let load = async move {
            let (now, stats, nodes) =
                futures::try_join!(queue.now(), queue.stats_up_to(&name, cap), queue.nodes(&name))?;
            let overview = Overview::new(name, stats, &nodes);
            samples.add(now, &overview, &nodes);
            Ok(Arc::new(Snapshot { now, overview, nodes }))
        };
        self.snapshots.get((topic.clone(), cap), load).await
    }

    /// After a change, so that whoever made it sees it.
    pub(crate) fn forget_what_was_read(&self) {
        self.snapshots.clear();
        self.pages.clear();
        self.survey.hurry();
    }

    pub(crate) async fn read_body(&self, body: Body) -> Result<Bytes> {
        let too_large = || {
            let why = format!("the request is over the limit (max_body) of {} bytes", self.max_body);
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, why)
        };
        if body.size_hint().lower() > self.max_body as u64 {
            return Err(too_large());
        }
        match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, self.max_body).collect()).await {
            Ok(Ok(all)) => Ok(all.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
            Ok(Err(error)) => Err(Problem::bad_request(format!("cannot read the request: {error}"))),
            Err(_) => {
                Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the request did not arrive within 30 s"))
            }
        }
    }

    /// The fields of a posted form.
    pub(crate) async fn read_form(&self, body: Body) -> Result<Link> {
        Ok(Link::parse("", &self.read_body(body).await?))
    }
}
