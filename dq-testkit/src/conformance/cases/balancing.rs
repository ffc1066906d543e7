use crate::conformance::app::*;

/// Sends each message to the node that its payload names, and waits while there is none.
#[derive(Clone)]
struct ByName;

impl LoadBalancer for ByName {
    fn pick(&mut self, message: &Candidate<'_>, cluster: &Cluster<'_>) -> Pick {
        let named = cluster.nodes().iter().find(|node| node.name().as_bytes() == message.bytes());
        named.map_or(Pick::Later(SOON), Pick::from)
    }
}

/// Never takes a message by itself, and so runs only what it is assigned.
struct Never;

impl Scheduler for Never {
    fn next_poll(&mut self, _: &PollState) -> Wake {
        Wake::idle()
    }
}

cases!(
    use __balancing_tests;

    /// Workers are listed with their name, labels and capacity until they stop. A standalone one works unlisted.
    async fn workers_are_listed(kit: Kit) {
        let app = App::new(&kit);
        let _alone = app.worker(app.route()).node("alone").standalone(true).start().await.unwrap();
        app.send("a").await.unwrap();
        assert_eq!(app.next().await.node(), "alone");

        let listed = app.join("eu-1", app.worker(app.route().concurrency(5)).label("region", "eu")).await;
        let node = only(app.queue.nodes(&ORDERS).await.unwrap());
        assert_eq!((node.id(), node.label("region"), node.capacity()), (listed.node().id(), Some("eu"), 5));
        listed.shutdown().await;
        assert_eq!(app.node_names().await, [""; 0]);
    }

    /// A message runs on the node that the balancer picks, whoever claims it, and waiting for a node counts nothing.
    async fn the_balancer_decides_who_runs_it(kit: Kit) {
        let app = App::new(&kit);
        let first = app.join("a", app.worker(app.route()).balancer(ByName)).await;
        let due = app.send("b").await.unwrap().due;
        app.once("b", |message| message.due() > due).await;

        let _second = app.join("b", app.worker(app.route()).balancer(ByName)).await;
        let meta = app.next().await.meta;
        assert_eq!((meta.node().name(), meta.attempt(), meta.planned()), ("b", 1, due));
        for name in ["a", "b", "b", "a", "b", "a"] {
            app.queue.send(&ORDERS, &name.to_owned()).await.unwrap();
            assert_eq!(app.next().await.node(), name);
        }
        app.assert_all_done().await;
        assert_eq!(first.shutdown().await.handed_back, 0);
    }

    /// A retry moves to another live node, with no balancer.
    async fn a_retry_moves_to_another_node(kit: Kit) {
        let app = App::new(&kit);
        let _other = app.join("other", app.worker(app.route().scheduler(Never))).await;
        let first = app.join("first", app.worker(app.route())).await;
        app.send("a").await.unwrap();
        app.next().await.fail("a local problem");
        eventually("it is handed off", async || first.health().routes[0].handed_off == 1).await;

        let retry = app.next().await.meta;
        assert_eq!((retry.node().name(), retry.attempt()), ("other", 2));
        app.assert_all_done().await;
    }

    /// An assignment that its node does not collect runs wherever it is claimed next, with nothing counted.
    async fn an_uncollected_assignment_runs_elsewhere(kit: Kit) {
        let app = App::new(&kit);
        let _full = app.join("full", app.worker(app.route().concurrency(1))).await;
        app.send("blocker").await.unwrap();
        let blocker = app.next().await;

        let free = app.join("free", app.worker(app.route()).balancer(ByName).assignment(SOON)).await;
        app.send("full").await.unwrap();
        let meta = app.next().await.meta;
        assert_eq!((meta.node().name(), meta.attempt()), ("free", 1));
        eventually("it was handed off once", async || free.health().routes[0].handed_off == 1).await;
        drop(blocker);
        app.assert_all_done().await;
    }
);
