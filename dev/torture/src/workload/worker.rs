//! Starting a worker with the shared setup, and some settings of its own.

use std::sync::Arc;
use std::time::Duration;

use dq_core::{
    Candidate, Cluster, Cron, HandlerRoute, LeastLoaded, Limits, LoadBalancer, NodeId, Pick, Queue, Random,
    RoundRobin, Sticky, Ticker, WorkerBuilder,
};
use fastrand::Rng;
use parking_lot::Mutex;

use super::handlers::Handlers;
use super::work::Stopping;
use super::{Batching, EVENTS, Ticket, millis};
use crate::history::{Event, LISTENERS, Setup, Topic};
use crate::journal::Journal;

/// What may differ between workers without changing what is right.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Habits {
    pub concurrency: usize,
    pub grace: Duration,
    pub poll_interval: Duration,
    /// One message in this many is troublesome: slow, or apt to fail.
    pub trouble: u64,
    /// One run in this many of a troublesome message is slow.
    pub slowness: u8,
    pub longest_run: Duration,
    /// If not, it relies on the limits that the store has.
    pub declares_limits: bool,
    /// How it takes [`Topic::Jobs`], if not one by one.
    pub batching: Option<Batching>,
}

/// A worker whose handlers can tell its end from a lost lease without asking dq.
pub(crate) struct Worker {
    // Dropped first, so that it is set before dq interrupts the handlers.
    stopping: SetOnDrop,
    inner: dq_core::Worker,
}

struct SetOnDrop(Stopping);

impl Drop for SetOnDrop {
    fn drop(&mut self) {
        self.0.set();
    }
}

impl Worker {
    pub(crate) async fn shutdown(self) {
        drop(self.stopping);
        self.inner.shutdown().await;
    }
}

pub(crate) async fn start_worker(
    queue: &Queue,
    setup: &Setup,
    habits: Habits,
    journal: &Journal,
    mut random: Rng,
) -> Worker {
    let handlers = Handlers {
        journal: journal.clone(),
        random: Arc::new(Mutex::new(random.fork())),
        stopping: Stopping::default(),
        trouble: habits.trouble,
        slowness: habits.slowness,
        longest_run: habits.longest_run,
        throttles: !setup.limits.is_empty(),
    };
    let mut builder = configure(queue.worker(), setup)
        .concurrency(habits.concurrency)
        .grace(habits.grace)
        .poll_interval(habits.poll_interval)
        .hand_back(random.u8(..5) > 0);
    let (automatic, manual) = (handlers.clone(), handlers.clone());
    let jobs = match habits.batching {
        Some(Batching { max, linger }) => {
            journal.write(Event::TakesBatches { max, concurrency: habits.concurrency });
            Topic::Jobs.typed().handle_batch(max, linger, move |batch| automatic.handle_batch(batch))
        }
        None => Topic::Jobs.typed().handle(move |delivery| automatic.handle(delivery)),
    };
    let expires_after = |topic| setup.expires_after.get(&topic).copied().unwrap_or_default();
    let routes =
        [jobs, Topic::Manual.typed().handle_manual(move |delivery, ack| manual.handle_manual(delivery, ack))];
    for (topic, mut route) in Topic::HANDLED.into_iter().zip(routes) {
        if let Some(limits) = setup.limits.get(&topic).filter(|_| habits.declares_limits) {
            route = with_limits(route, limits);
        }
        if setup.has_final_handler {
            let handlers = handlers.clone();
            route = route.on_final(move |delivery, _| handlers.on_final(delivery));
        }
        builder = builder.route(route.expires_after(expires_after(topic)));
    }
    for listener in 0..LISTENERS {
        let handlers = handlers.clone();
        let route = EVENTS.listen(move |delivery| handlers.listen(delivery, listener));
        builder = builder.route(route.expires_after(expires_after(Topic::Events)));
    }
    let builder = with_balancer(with_scheduler(builder, &mut random), &mut random);
    let worker = builder.start().await.expect("the settings are valid");
    journal.write(Event::Joined { node: worker.node().id().to_string() });
    Worker { stopping: SetOnDrop(handlers.stopping), inner: worker }
}

fn configure(builder: WorkerBuilder, setup: &Setup) -> WorkerBuilder {
    builder
        .retry_segments(setup.retry_segments)
        .lease(setup.lease)
        .assignment(setup.lease)
        .timeout(setup.timeout.unwrap_or_default())
        .retries(setup.retries)
        .retry_after(setup.retry_after)
        .renewals(setup.renewals)
        .renew_after(setup.renew_after)
        .max_deliveries(setup.max_deliveries)
        .unacked(setup.unacked)
        .expired(setup.expired)
        .heartbeat(setup.heartbeat)
}

fn with_limits(route: HandlerRoute<Ticket>, limits: &Limits) -> HandlerRoute<Ticket> {
    let route = if limits.ordered { route.ordered() } else { route };
    let route = limits.group_concurrency.into_iter().fold(route, HandlerRoute::group_concurrency);
    let route = limits.group_rate.into_iter().fold(route, HandlerRoute::group_rate);
    let route = limits.total_concurrency.into_iter().fold(route, HandlerRoute::total_concurrency);
    limits.total_rate.into_iter().fold(route, HandlerRoute::total_rate)
}

fn with_scheduler(builder: WorkerBuilder, random: &mut Rng) -> WorkerBuilder {
    match random.u8(..12) {
        0 | 1 => {
            builder.scheduler(Ticker::every(millis(random, 60..=200)).batch_limit(random.usize(..4) * 50))
        }
        2 => builder.scheduler(Cron::new("* * * * * *".parse().expect("a valid schedule"))),
        _ => builder,
    }
}

fn with_balancer(builder: WorkerBuilder, random: &mut Rng) -> WorkerBuilder {
    match random.u8(..10) {
        0 => builder.balancer(RoundRobin::default()),
        1 => builder.balancer(Random::seeded(random.u64(..))),
        2 => builder.balancer(LeastLoaded::default()),
        3 => builder.balancer(Sticky::by_id()),
        4 => builder.balancer(Fickle(random.fork())),
        _ => builder,
    }
}

/// Puts messages off, and names a node that does not exist.
#[derive(Clone)]
struct Fickle(Rng);

impl LoadBalancer for Fickle {
    fn pick(&mut self, _: &Candidate<'_>, _: &Cluster<'_>) -> Pick {
        match self.0.u8(..4) {
            0 => Pick::Later(millis(&mut self.0, 0..=50)),
            1 => Pick::Node(NodeId::new("nobody").expect("a valid name")),
            _ => Pick::Here,
        }
    }
}
