//! A balancer that runs each message in its own region if it can.
//!
//! ```text
//! cargo run --example custom_balancer [-- STORE_URL]
//! ```

use std::time::Duration;

use anyhow::Context;
use dq_memory::{Candidate, Cluster, Delivery, LoadBalancer, Pick, Queue, Topic};
use tokio::sync::mpsc;

/// Picks the least loaded node in the message's region, or stays here if there is none.
#[derive(Clone)]
struct SameRegion;

impl LoadBalancer for SameRegion {
    fn pick(&mut self, message: &Candidate<'_>, cluster: &Cluster<'_>) -> Pick {
        let Some(region) = message.headers().get("region") else { return Pick::Here };
        let nearby = cluster.nodes().iter().filter(|node| node.label("region") == Some(region));
        nearby.min_by_key(|node| node.load()).map_or(Pick::Here, Pick::from)
    }
}

const RESIZE: Topic<String> = Topic::new("photos.resize");
const PHOTOS: [(&str, &str); 4] = [("alps", "eu"), ("canyon", "us"), ("fjord", "eu"), ("prairie", "us")];

/// Gives each photo with the node that resized it.
async fn run(queue: &Queue) -> anyhow::Result<Vec<(String, String)>> {
    let (resized, mut results) = mpsc::unbounded_channel();
    let resize = move |photo: Delivery<String>| async move {
        let node = photo.meta().node().name().to_owned();
        println!("{} was resized in {node}", *photo);
        Ok(resized.send((photo.into_payload(), node))?)
    };

    let mut workers = Vec::new();
    for (name, region) in [("frankfurt", "eu"), ("virginia", "us")] {
        let worker = queue.worker().node(name).label("region", region).balancer(SameRegion);
        workers.push(worker.route(RESIZE.handle(resize.clone())).start().await?);
    }
    for (photo, region) in PHOTOS {
        queue.send(&RESIZE, &photo.into()).header("region", region).after(Duration::from_millis(500)).await?;
    }

    let mut placed = Vec::new();
    while placed.len() < PHOTOS.len() {
        placed.push(results.recv().await.context("the workers have stopped")?);
    }
    for worker in workers {
        worker.shutdown().await;
    }
    Ok(placed)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    run(&dq_examples::queue_from_arguments().await?).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use dq_memory::{Headers, MemoryStore, Node};

    use super::*;

    #[test]
    fn it_picks_the_idlest_node_of_the_region_and_needs_no_store() {
        let node = |name, region, load| Node::new(name).with_label("region", region).with_load(load);
        let nodes = [node("dublin", "eu", 9), node("frankfurt", "eu", 2), node("virginia", "us", 0)];
        let pick = |header: (&str, &str)| {
            let headers = Headers::from_iter([header]);
            SameRegion
                .pick(&Candidate::new("photos", "1").with_headers(&headers), &Cluster::new(&nodes[0], &nodes))
        };

        assert_eq!(pick(("region", "eu")), Pick::from(&nodes[1]));
        assert_eq!(pick(("region", "us")), Pick::from(&nodes[2]));
        assert_eq!(pick(("region", "antarctica")), Pick::Here);
        assert_eq!(pick(("size", "large")), Pick::Here);
    }

    #[tokio::test(start_paused = true)]
    async fn workers_follow_its_picks() -> anyhow::Result<()> {
        let mut placed = run(&Queue::new(MemoryStore::new())).await?;
        placed.sort();
        let nodes = Vec::from_iter(placed.iter().map(|(_, node)| node));
        assert_eq!(nodes, ["frankfurt", "virginia", "frankfurt", "virginia"]);
        Ok(())
    }
}
