//! Ways of writing an application that must keep compiling, and working.

use crate::rig::*;

fn movable<T: Send + 'static>(value: T) -> T {
    value
}

#[tokio::test(start_paused = true)]
async fn builders_and_their_futures_move_between_tasks() {
    let rig = Rig::new();
    let (queue, text) = (&rig.queue, String::from("ok"));
    let send = movable(queue.send(&JOBS, &text).id(&text));
    let broadcast = movable(queue.broadcast(&NEWS, &text));
    let repeat = movable(queue.repeat(&JOBS, "series", "@daily".parse().unwrap(), &text));
    let cancel = movable(queue.cancel(&JOBS, &text));
    let (batch, worker) = (queue.send_all([rig.send("batch")]), movable(queue.worker().route(rig.route())));
    let reschedule = movable(queue.reschedule(&JOBS, "series").after(DAY));
    drop(text);

    let task = tokio::spawn(async move {
        send.await?;
        broadcast.await?;
        repeat.await?;
        cancel.await?;
        reschedule.await?;
        batch.await.into_result()?;
        let worker = worker.start().await?;
        worker.idle().await;
        Ok::<_, Error>(worker.shutdown().await)
    });
    assert!(task.await.unwrap().unwrap().is_clean());
    assert_eq!((rig.runs().len(), rig.live().await), (2, 1));
}

#[derive(Clone, Default)]
struct Shop(Arc<Mutex<Vec<u64>>>);

impl Shop {
    async fn close(self, order: Delivery<u64>) -> HandlerResult<()> {
        self.0.lock().push(*order);
        Ok(())
    }
}

async fn plain(_: Delivery<u64>) -> HandlerResult<()> {
    Ok(())
}

async fn with_state(order: Delivery<u64>, shop: Shop) -> HandlerResult {
    shop.close(order).await.map(|()| Outcome::done())
}

async fn generic<T>(_: Delivery<T>) -> anyhow::Result<Outcome> {
    Ok(Outcome::finish())
}

#[tokio::test(start_paused = true)]
async fn handlers_can_be_written_in_many_ways() {
    let rig = Rig::new();
    let topic = |number: u64| Topic::<u64>::named(number.to_string()).unwrap();
    let shop = Shop::default();
    let [first, second, third] = [(); 3].map(|()| shop.clone());
    let routes: Vec<Route> = vec![
        topic(0).handle(plain).into(),
        topic(1).handle(move |order| with_state(order, first)).into(),
        topic(2).handle(move |order| second.close(order)).into(),
        topic(3).handle(async move |order| third.close(order).await).into(),
        topic(4).handle(generic).into(),
        topic(5).handle(|order| async move { Ok(u8::try_from(*order).map(drop)?) }).into(),
        topic(6).handle(|_| std::future::ready(Ok(()))).into(),
        topic(7).handle(|order| Box::pin(plain(order)) as futures::future::BoxFuture<'static, _>).into(),
        topic(8)
            .handle_manual(async |_, ack| Ok(ack.done().await?))
            .on_final(async |_, _| Ok(Final::Discard))
            .into(),
        Channel::<u64>::new("9").listen(plain).listen(async |_| Ok(())).into(),
    ];
    let worker = rig.queue.worker().routes(routes).start().await.unwrap();
    for number in 0..10 {
        rig.queue.send(&topic(number), &number).await.unwrap();
        worker.idle().await;
    }
    assert_eq!(Vec::from_iter(worker.health().routes.iter().map(|route| route.done)), [1; 10]);
    assert_eq!(*shop.0.lock(), [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn boxed_and_shared_parts_work_like_plain_ones() {
    let rig = Rig::new();
    let store: Arc<dyn Store> = Arc::new(rig.store.clone());
    let scheduler: Box<dyn Scheduler> = Box::new(Ticker::every(secs(1)));
    let balancer: Box<dyn LoadBalancer> = Box::new(Sticky::by_id());
    let _worker =
        start(&Queue::new(Box::new(store)), rig.route().scheduler(scheduler).balancer(balancer)).await;
    rig.send("ok").await.unwrap();
    rig.until(2000).await;
    assert_eq!(rig.times(), [1000]);
}
