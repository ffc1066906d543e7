use crate::conformance::app::*;

const PAID: Channel<String, Raw> = Channel::new("orders");
const SHIPPED: Channel<String, Raw> = Channel::new("shipped");

cases!(
    use __broadcasts_tests;

    /// Every listener of one worker gets a broadcast, all at once. One that fails is counted and not retried, and the
    /// message goes when all have ended.
    async fn reach_every_listener_of_one_worker(kit: Kit) {
        let app = App::new(&kit);
        let listen = || {
            app.worker(PAID.listen(app.listener()).listen(app.listener())).route(PAID.listen(app.listener()))
        };
        let workers = [listen().start().await.unwrap(), listen().start().await.unwrap()];
        app.queue.broadcast(&PAID, &"paid".to_owned()).id("a").after(SOON).await.unwrap();

        let [failing, quick, slow] = [app.next().await, app.next().await, app.next().await];
        assert!(failing.node() == quick.node() && quick.node() == slow.node());
        failing.fail("no mail server");
        drop(quick);
        assert_eq!(app.get("a").await.unwrap().status(), Status::Running);
        drop(slow);
        app.assert_all_done().await;
        assert_eq!(workers.iter().map(|worker| worker.health().routes[0].listener_failures).sum::<u64>(), 1);
    }

    /// A listener may take several channels, and is told which one a message came from.
    async fn a_listener_takes_several_channels(kit: Kit) {
        let app = App::new(&kit);
        let worker = app.worker(PAID.listen(app.listener())).route(SHIPPED.listen(app.listener()));
        let _worker = worker.start().await.unwrap();
        for channel in [PAID, SHIPPED] {
            app.queue.broadcast(&channel, &String::new()).await.unwrap();
            assert_eq!(app.next().await.meta.topic().as_str(), channel.name());
        }
    }

    /// A broadcast to everywhere runs once on each worker that is live when it falls due, under its own id.
    async fn everywhere_reaches_each_live_worker(kit: Kit) {
        let app = App::new(&kit);
        let listen = || app.worker(PAID.listen(app.listener()));
        app.join("gone", listen()).await.shutdown().await;
        app.queue.broadcast(&PAID, &"paid".to_owned()).id("a").after(HOUR).everywhere().await.unwrap();
        let _workers =
            [app.join("a", listen()).await, app.join("b", listen()).await, app.join("c", listen()).await];
        app.queue.reschedule(&ORDERS, "a").after(Duration::ZERO).await.unwrap();

        let visits = [app.next().await, app.next().await, app.next().await];
        assert!(visits.iter().all(|visit| visit.payload == "paid" && *visit.meta.id() == "a"), "{visits:?}");
        let mut nodes = visits.map(|visit| visit.node());
        nodes.sort();
        assert_eq!(nodes, ["a", "b", "c"]);
        app.assert_all_done().await;
    }
);
