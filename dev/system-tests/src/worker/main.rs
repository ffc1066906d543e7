//! The worker process of the system tests. Usage: `test-worker PLAN`

mod handler;

use std::time::Duration;

use anyhow::{Context, Result};
use dq_core::{Candidate, Cluster, LoadBalancer, Pick, Queue, Settings, Worker, WorkerState};
use dq_system_tests::{Event, Metered, NEWS, Order, Plan, Report, TASKS, connect};
use tokio::runtime::Builder;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::handler::{finish, handle};

fn main() -> Result<()> {
    let plan: Plan = serde_json::from_str(&std::env::args().nth(1).context("usage: test-worker PLAN")?)?;
    let (sender, orders) = unbounded_channel();
    std::thread::spawn(move || read_orders(&sender));
    let mut runtime =
        if plan.one_thread { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    runtime.worker_threads(2).enable_all().build()?.block_on(serve(plan, orders))
}

/// On a thread of its own, so that it can release a handler that blocks the whole runtime.
fn read_orders(runtime: &UnboundedSender<Order>) {
    for line in std::io::stdin().lines().map_while(Result::ok) {
        match serde_json::from_str(&line).expect("an order") {
            Order::Finish(id, verdict) => finish(id, verdict),
            order => drop(runtime.send(order)),
        }
    }
}

async fn serve(plan: Plan, mut orders: UnboundedReceiver<Order>) -> Result<()> {
    let settings: Settings = serde_json::from_value(plan.settings.clone().into())?;
    let store = open(&plan, settings.store_timeout.context("the plan has no store_timeout")?).await?;
    let mut builder = Queue::builder(store.clone()).settings(settings).build()?.worker();
    if plan.listens {
        builder = builder.route(NEWS.listen(handle));
    }
    if plan.balancer_panics {
        builder = builder.balancer(Panicking);
    }
    let worker = builder.route(TASKS.handle(handle)).start().await?;
    tell(&Event::Ready);

    let mut stopping = false;
    loop {
        tokio::select! {
            order = orders.recv() => match order.context("the test has gone")? {
                Order::Stop => stopping = true,
                _ => tell(&Event::Report(report(&worker, &store))),
            },
            stopped = worker.shutdown(), if stopping => {
                tell(&Event::Stopped { report: report(&worker, &store), unconfirmed: stopped.unconfirmed });
                return Ok(());
            }
        }
    }
}

/// Tries again, since a short timeout can pass on a busy machine.
async fn open(plan: &Plan, timeout: Duration) -> Result<Metered> {
    let mut tries_left = 20;
    loop {
        match connect(&plan.url, &plan.namespace, timeout).await {
            Err(_) if tries_left > 0 => tries_left -= 1,
            store => return Ok(Metered::new(store?, plan.crash)),
        }
    }
}

fn report(worker: &Worker, store: &Metered) -> Report {
    let health = worker.health();
    let route = health.routes.iter().find(|route| route.topic.as_str() == TASKS.name()).expect("the route");
    Report {
        is_ok: health.is_ok(),
        is_stopping: health.state == WorkerState::Stopping,
        done: route.done,
        retried: route.retried,
        handed_off: route.handed_off,
        lost_leases: route.lost_leases,
        usage: store.usage(),
    }
}

fn tell(event: &Event) {
    println!("{}", serde_json::to_string(event).expect("an event serialises"));
}

#[derive(Clone)]
struct Panicking;

impl LoadBalancer for Panicking {
    fn pick(&mut self, _: &Candidate<'_>, _: &Cluster<'_>) -> Pick {
        tell(&Event::BalancerPanics);
        // Unlike `panic!`, this keeps the tests' output clean.
        std::panic::resume_unwind(Box::new("a bug in the balancer"))
    }
}
