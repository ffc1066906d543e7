//! Metrics through the `metrics` facade. Without the feature, all of this compiles to nothing.

#[cfg(not(feature = "metrics"))]
pub(crate) use disabled::*;
#[cfg(feature = "metrics")]
pub(crate) use enabled::*;

#[cfg(feature = "metrics")]
mod enabled {
    use std::time::Duration;

    use metrics::{Counter, Gauge, Histogram, Unit, counter, gauge, histogram};
    use metrics::{describe_counter, describe_gauge, describe_histogram};
    use tokio::time::Instant;

    use crate::TopicName;
    use crate::policy::Effect;

    pub(crate) fn store_error(call: &'static str) {
        describe_counter!("dq_store_errors_total", "Calls to the store that failed");
        counter!("dq_store_errors_total", "call" => call).increment(1);
    }

    #[derive(Clone)]
    pub(crate) struct SendMeter(Counter);

    impl SendMeter {
        pub(crate) fn new(topic: &TopicName) -> Self {
            describe_counter!("dq_sent_total", "Messages that a send stored");
            Self(counter!("dq_sent_total", "topic" => topic.to_string()))
        }

        pub(crate) fn sent(&self) {
            self.0.increment(1);
        }
    }

    pub(crate) struct RouteMeter {
        handled: [Counter; Effect::ALL.len()],
        lost_leases: Counter,
        listener_failures: Counter,
        running: Gauge,
        lateness: Histogram,
        handler_time: Histogram,
    }

    /// A handler that is being timed.
    pub(crate) struct Running<'a>(&'a RouteMeter, Instant);

    impl RouteMeter {
        pub(crate) fn new(topic: &TopicName) -> Self {
            describe_counter!("dq_handled_total", "Deliveries that were settled, by outcome");
            describe_counter!("dq_lost_leases_total", "Deliveries that lost their lease");
            describe_counter!("dq_listener_failures_total", "Listeners that failed, panicked or timed out");
            describe_gauge!("dq_running", "Handlers that are running");
            describe_histogram!(
                "dq_lateness_seconds",
                Unit::Seconds,
                "From the due time to the handler's start"
            );
            describe_histogram!("dq_handler_seconds", Unit::Seconds, "How long handlers ran");
            let labels = [("topic", topic.to_string())];
            let handled = |effect: Effect| counter!("dq_handled_total", "topic" => topic.to_string(), "outcome" => effect.name());
            Self {
                handled: Effect::ALL.map(handled),
                lost_leases: counter!("dq_lost_leases_total", &labels),
                listener_failures: counter!("dq_listener_failures_total", &labels),
                running: gauge!("dq_running", &labels),
                lateness: histogram!("dq_lateness_seconds", &labels),
                handler_time: histogram!("dq_handler_seconds", &labels),
            }
        }

        pub(crate) fn started(&self, lateness: impl FnOnce() -> Duration) -> Running<'_> {
            self.lateness.record(lateness());
            self.running.increment(1);
            Running(self, Instant::now())
        }

        pub(crate) fn handled(&self, effect: Effect) {
            self.handled[effect as usize].increment(1);
        }

        pub(crate) fn lost_lease(&self) {
            self.lost_leases.increment(1);
        }

        pub(crate) fn listener_failed(&self) {
            self.listener_failures.increment(1);
        }
    }

    impl Drop for Running<'_> {
        fn drop(&mut self) {
            self.0.running.decrement(1);
            self.0.handler_time.record(self.1.elapsed());
        }
    }
}

#[cfg(not(feature = "metrics"))]
mod disabled {
    use std::time::Duration;

    use crate::TopicName;
    use crate::policy::Effect;

    pub(crate) fn store_error(_: &'static str) {}

    #[derive(Clone)]
    pub(crate) struct SendMeter;

    impl SendMeter {
        pub(crate) fn new(_: &TopicName) -> Self {
            Self
        }

        pub(crate) fn sent(&self) {}
    }

    pub(crate) struct RouteMeter;

    pub(crate) struct Running;

    impl RouteMeter {
        pub(crate) fn new(_: &TopicName) -> Self {
            Self
        }

        pub(crate) fn started(&self, _: impl FnOnce() -> Duration) -> Running {
            Running
        }

        pub(crate) fn handled(&self, _: Effect) {}

        pub(crate) fn lost_lease(&self) {}

        pub(crate) fn listener_failed(&self) {}
    }
}
