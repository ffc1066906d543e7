//! The conformance suite: a named case for every rule of [`Store`], and for every message model and outcome of a
//! whole queue that runs on it.
//!
//! A backend takes it with [`conformance!`](crate::conformance!). [`cases`] is for running them some other way.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a case fails as a test does")]

mod app;
mod cases;
mod groups;
mod history;
mod kit;

use std::any::Any;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use dq_core::Store;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::runtime::Builder;

use self::kit::Kit;

/// Turns the conformance suite into tests: one for each case, in a module `conformance_tests`, grouped by subject.
///
/// The argument is a future that gives a fresh, empty store, such as one in a new namespace. It is evaluated anew
/// whenever a store is needed, inside a tokio runtime that the suite starts. To check several set-ups, call the
/// macro once in each of several modules.
///
/// ```
/// mod memory {
///     dq_testkit::conformance!(async { dq_memory::MemoryStore::new() });
/// }
/// ```
///
/// A store that declares [`tokio_clock`](dq_core::store::Capabilities::tokio_clock) runs on paused time, and any
/// other on real time and two threads. Its clock must show a year from 2002 to 2200. No case is ever skipped: a
/// store is held to the capabilities that it declares, and to refusing the others. Busy answers and
/// [unavailable](dq_core::StoreError::unavailable) errors are tried again.
#[macro_export]
macro_rules! conformance {
    ($store:expr $(,)?) => {
        fn __conformance_store() -> impl ::core::future::Future<Output = impl $crate::__Store> {
            $store
        }

        // Not `conformance`: importing this macro imports the module of that name too.
        mod conformance_tests {
            $crate::__all_groups!();
        }
    };
}

/// Every case of the suite.
///
/// ```
/// let case = dq_testkit::conformance::cases().find(|case| case.name() == "never_early").unwrap();
/// case.run(|| async { dq_memory::MemoryStore::new() })?;
/// # Ok::<(), dq_testkit::conformance::Violation>(())
/// ```
pub fn cases() -> impl Iterator<Item = Case> {
    cases::GROUPS.iter().copied().flatten().copied()
}

/// One rule, and the code that checks it.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    module: &'static str,
    name: &'static str,
    rule: &'static str,
    check: fn(Kit) -> LocalBoxFuture<'static, ()>,
}

impl Case {
    /// The subject that it is filed under, such as `claim`.
    pub fn group(&self) -> &'static str {
        self.module.rsplit("::").next().unwrap_or(self.module)
    }

    /// Its name, which is unique in its group.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The rule, in a sentence or two.
    pub fn rule(&self) -> &'static str {
        self.rule.trim()
    }

    /// Checks the rule on a fresh, empty store from `new_store`.
    ///
    /// # Panics
    ///
    /// If `new_store` does, or inside a tokio runtime: it starts its own.
    pub fn run<S: Store>(&self, new_store: impl AsyncFn() -> S) -> Result<(), Violation> {
        let real_time =
            Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("a runtime");
        let verdict = real_time.block_on(async {
            let store = new_store().await;
            if store.capabilities().tokio_clock {
                return None;
            }
            Some(self.check(Arc::new(store), Duration::from_mins(10)).await)
        });
        // Such a store is made again, since its clock must start with the paused one.
        verdict.unwrap_or_else(|| {
            let paused =
                Builder::new_current_thread().enable_all().start_paused(true).build().expect("a runtime");
            paused.block_on(async { self.check(Arc::new(new_store().await), Duration::from_hours(48)).await })
        })
    }

    async fn check(&self, store: Arc<dyn Store>, limit: Duration) -> Result<(), Violation> {
        let check = AssertUnwindSafe((self.check)(Kit::new(store))).catch_unwind();
        let evidence = match tokio::time::timeout(limit, check).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(panic)) => message_of(&*panic),
            Err(_) => format!("the case did not end within {limit:?}"),
        };
        Err(Violation { case: *self, evidence })
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}::{}", self.group(), self.name)
    }
}

fn message_of(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
    text.unwrap_or("a panic without a message").to_owned()
}

/// A rule that a store broke. It is displayed with the case's name, the rule and what was seen.
#[derive(Clone, Debug)]
pub struct Violation {
    case: Case,
    evidence: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case, evidence } = self;
        write!(f, "the store fails {case}\nrule: {}\nseen: {evidence}", case.rule())
    }
}

impl std::error::Error for Violation {}

#[doc(hidden)]
#[track_caller]
pub fn __test<S: Store>(path: &str, name: &str, new_store: impl AsyncFn() -> S) {
    let case = cases().find(|case| case.name == name && path.rsplit("::").next() == Some(case.group()));
    if let Err(violation) = case.expect("a registered case").run(new_store) {
        panic!("{violation}");
    }
}
