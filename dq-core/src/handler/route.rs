//! Joining a topic to its handler, or a channel to its listeners.

use std::fmt;
use std::time::Duration;

use super::erased::FinalHandler;
use super::outcome::IsHandlerResult;
use super::{
    Ack, BatchHandler, BatchOutcome, Delivery, Erased, HandlerResult, Handlers, Listener, Meta, Middleware,
    Next, Outcome,
};
use crate::message::Decoder;
use crate::settings::{Batching, handler_setters, route_setters, setters};
use crate::{
    AnyTopic, Channel, Codec, Error, Failure, Final, LoadBalancer, Rate, Result, Scheduler, Topic, TopicName,
    TopicSettings,
};

impl<T: Send + 'static, C: Codec<T>> Topic<T, C> {
    /// A route that gives this topic's messages to `handler`, and acknowledges them when it succeeds.
    ///
    /// The handler is cloned for each delivery, so it can move what it has captured into its future. To serve several
    /// topics, give each a clone of it; [`Meta::topic`](crate::Meta::topic) tells them apart.
    ///
    /// ```
    /// use std::sync::{Arc, Mutex};
    /// use dq_memory::{Delivery, HandlerResult, MemoryStore, Queue, Topic};
    ///
    /// const EXPIRE: Topic<u64> = Topic::new("orders.expire");
    ///
    /// async fn expire(order: Delivery<u64>, closed: Arc<Mutex<Vec<u64>>>) -> HandlerResult<()> {
    ///     closed.lock().unwrap().push(*order);
    ///     Ok(())
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> dq_memory::Result<()> {
    /// let closed = Arc::new(Mutex::new(Vec::new()));
    /// let state = closed.clone();
    /// let route = EXPIRE.handle(move |order| expire(order, state)).concurrency(64).retries(5);
    ///
    /// let queue = Queue::new(MemoryStore::new());
    /// let worker = queue.worker().route(route).start().await?;
    /// queue.send(&EXPIRE, &17).await?;
    /// worker.idle().await;
    /// assert_eq!(*closed.lock().unwrap(), [17]);
    /// # Ok(()) }
    /// ```
    pub fn handle<H, Fut, O>(&self, handler: H) -> HandlerRoute<T>
    where
        H: FnOnce(Delivery<T>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<O>> + Send + 'static,
        Fut::Output: IsHandlerResult,
        O: Into<Outcome>,
    {
        let handler = Erased::new(C::decode, move |delivery, ()| handler(delivery));
        HandlerRoute { route: Route::new(self, Handlers::Automatic(handler)), decode: C::decode }
    }

    /// A route that gives `handler` up to `max` deliveries a call, and waits at most `linger` for a batch to fill.
    ///
    /// The handler answers once for all, or [once for each](BatchOutcome). An error, a panic or the timeout fails them
    /// all. `concurrency` counts calls, while limits and `take` count messages. A message that cannot be decoded or has
    /// expired is left out, and the final handler gets its messages one at a time.
    ///
    /// `max` is 1 to 10,000, and `linger` at most an hour.
    ///
    /// ```
    /// use std::time::Duration;
    /// use dq_memory::{Delivery, HandlerResult, MemoryStore, Queue, Topic};
    ///
    /// const CLICKS: Topic<u32> = Topic::new("clicks");
    ///
    /// async fn insert(clicks: Vec<Delivery<u32>>) -> HandlerResult<()> {
    ///     assert_eq!(clicks.len(), 3);
    ///     Ok(())
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> dq_memory::Result<()> {
    /// let queue = Queue::new(MemoryStore::new());
    /// let worker = queue.worker().route(CLICKS.handle_batch(500, Duration::from_secs(1), insert)).start().await?;
    /// for click in 0..3 {
    ///     queue.send(&CLICKS, &click).await?;
    /// }
    /// worker.idle().await;
    /// assert_eq!(worker.health().routes[0].done, 3);
    /// # Ok(()) }
    /// ```
    pub fn handle_batch<H, Fut, O>(&self, max: usize, linger: Duration, handler: H) -> HandlerRoute<T>
    where
        H: FnOnce(Vec<Delivery<T>>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<O>> + Send + 'static,
        Fut::Output: IsHandlerResult,
        O: Into<BatchOutcome>,
    {
        let handler = BatchHandler::new(Batching { max, linger }, C::decode, handler);
        HandlerRoute { route: Route::new(self, Handlers::Batch(handler)), decode: C::decode }
    }

    /// A route whose handler decides each delivery itself, through an [`Ack`], which has an example.
    pub fn handle_manual<H, Fut>(&self, handler: H) -> HandlerRoute<T>
    where
        H: FnOnce(Delivery<T>, Ack) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<()>> + Send + 'static,
        Fut::Output: IsHandlerResult,
    {
        HandlerRoute {
            route: Route::new(self, Handlers::Manual(Erased::new(C::decode, handler))),
            decode: C::decode,
        }
    }
}

impl<T: Send + 'static, C: Codec<T>> Channel<T, C> {
    /// A route that gives this channel's [broadcasts](crate::Queue::broadcast) to `listener`, as in the example there.
    ///
    /// A worker merges its routes on one channel. To take several channels, give each a clone of the listener.
    pub fn listen<L, Fut>(&self, listener: L) -> ListenerRoute<T>
    where
        L: FnOnce(Delivery<T>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<()>> + Send + 'static,
        Fut::Output: IsHandlerResult,
    {
        ListenerRoute { route: Route::new(self, Handlers::Listeners(Vec::new())), decode: C::decode }
            .listen(listener)
    }
}

/// A topic with its handler and their settings, which override the worker's.
#[must_use = "a route does nothing until a worker is given it"]
pub struct HandlerRoute<T> {
    route: Route,
    decode: Decoder<T>,
}

/// A channel with its listeners and their settings, which override the worker's.
#[must_use = "a route does nothing until a worker is given it"]
pub struct ListenerRoute<T> {
    route: Route,
    decode: Decoder<T>,
}

macro_rules! common_methods {
    () => {
        fn settings_mut(&mut self) -> &mut TopicSettings {
            &mut self.route.settings
        }

        route_setters!();

        /// When this route takes messages.
        pub fn scheduler(mut self, scheduler: impl Scheduler) -> Self {
            self.route.scheduler = Some(Box::new(scheduler));
            self
        }

        /// Who runs the messages that this route claims.
        pub fn balancer(mut self, balancer: impl LoadBalancer) -> Self {
            self.route.balancer = Some(Box::new(balancer));
            self
        }

        /// Adds [middleware](crate::WorkerBuilder::around) for this route, inside the worker's and any added before.
        pub fn around<M, Fut>(mut self, middleware: M) -> Self
        where
            M: FnOnce(Meta, Next) -> Fut + Clone + Send + Sync + 'static,
            Fut: Future<Output = HandlerResult> + Send + 'static,
        {
            self.route.middleware.push(Middleware::new(middleware));
            self
        }

        /// Takes no more messages once it has started this many deliveries, and leaves the rest to other workers.
        pub fn take(mut self, deliveries: usize) -> Self {
            self.route.quota = Some(deliveries);
            self
        }
    };
}

impl<T: Send + 'static> HandlerRoute<T> {
    common_methods!();
    handler_setters!();

    /// Runs the messages of each [group](crate::SendBuilder::group) one at a time and in order, across all workers.
    ///
    /// A message keeps its place through retries, renewals, crashes and its final handler, and those behind it wait.
    /// Parking it lets the group go on. A message that has never been due blocks nothing.
    ///
    /// This and the four limits below are declared to the store when the worker starts, and replace all that were
    /// declared before. A route that sets none of them obeys those that are there.
    ///
    /// ```
    /// use dq_core::{Delivery, HandlerResult, Rate, Topic};
    ///
    /// const HOOKS: Topic<String> = Topic::new("webhooks");
    /// # async fn post(_: Delivery<String>) -> HandlerResult<()> { Ok(()) }
    ///
    /// let route = HOOKS.handle(post).ordered().group_rate(Rate::per_second(5)).total_concurrency(200);
    /// ```
    pub fn ordered(mut self) -> Self {
        self.settings_mut().ordered = Some(true);
        self
    }

    /// The opposite of [`ordered`](Self::ordered). On its own it declares that the topic has no limits any more.
    pub fn unordered(mut self) -> Self {
        self.settings_mut().ordered = Some(false);
        self
    }

    setters! {
        /// How many messages of one group run at once, across all workers. One that waits for a retry does not count.
        group_concurrency: u32,
        /// How often messages of one group start, across all workers. Retries count.
        group_rate: Rate,
        /// How many messages of the topic run at once, across all workers.
        total_concurrency: u32,
        /// How often messages of the topic start, across all workers. Retries count.
        total_rate: Rate,
    }

    /// Tells `handler` why dq is giving up on a message: it used up a budget, or failed permanently.
    ///
    /// This is a delivery of its own, and the main handler never runs after it. The message is then parked, unless it
    /// answers [`Final::Discard`]. It is also parked if this handler fails, or if its process dies three times.
    ///
    /// ```
    /// use dq_core::{Delivery, Failure, Final, HandlerResult, Topic};
    ///
    /// const HOOKS: Topic<String> = Topic::new("webhooks");
    ///
    /// async fn alert(url: Delivery<String>, failure: Failure) -> HandlerResult<Final> {
    ///     eprintln!("giving up on {}: {failure}", *url);
    ///     Ok(Final::Discard)
    /// }
    /// # async fn post(_: Delivery<String>) -> HandlerResult<()> { Ok(()) }
    ///
    /// let route = HOOKS.handle(post).retries(8).on_final(alert);
    /// ```
    pub fn on_final<H, Fut, O>(mut self, handler: H) -> Self
    where
        H: FnOnce(Delivery<T>, Failure) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<O>> + Send + 'static,
        Fut::Output: IsHandlerResult,
        O: Into<Final>,
    {
        self.route.on_final = Some(Erased::new(self.decode, handler));
        self
    }
}

impl<T: Send + 'static> ListenerRoute<T> {
    common_methods!();

    /// Adds a listener.
    pub fn listen<L, Fut>(mut self, listener: L) -> Self
    where
        L: FnOnce(Delivery<T>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<()>> + Send + 'static,
        Fut::Output: IsHandlerResult,
    {
        if let Handlers::Listeners(listeners) = &mut self.route.handlers {
            let handler = Erased::new(self.decode, move |delivery, ()| listener(delivery));
            listeners.push(Listener { handler, middleware: Vec::new() });
        }
        self
    }
}

/// A [`HandlerRoute`] or [`ListenerRoute`] of any payload type, so that routes can share a `Vec`.
#[must_use = "a route does nothing until a worker is given it"]
pub struct Route {
    pub(crate) topic: Result<TopicName>,
    pub(crate) handlers: Handlers,
    pub(crate) on_final: Option<FinalHandler>,
    /// Outermost first.
    pub(crate) middleware: Vec<Middleware>,
    pub(crate) settings: TopicSettings,
    pub(crate) scheduler: Option<Box<dyn Scheduler>>,
    pub(crate) balancer: Option<Box<dyn LoadBalancer>>,
    pub(crate) quota: Option<usize>,
}

impl Route {
    fn new(topic: &impl AnyTopic, handlers: Handlers) -> Self {
        let (topic, settings) = (topic.topic_name(), TopicSettings::default());
        Self {
            topic,
            handlers,
            on_final: None,
            middleware: Vec::new(),
            settings,
            scheduler: None,
            balancer: None,
            quota: None,
        }
    }

    /// Merges in a later route on the same topic. Where both have a setting, the later one's holds.
    pub(crate) fn merge(&mut self, later: Self, topic: &TopicName) -> Result<()> {
        let (Handlers::Listeners(listeners), Handlers::Listeners(more)) =
            (&mut self.handlers, later.handlers)
        else {
            return Err(Error::invalid(
                "route",
                format!("topic {topic:?} has two routes, and may have one handler"),
            ));
        };
        listeners.extend(more);
        self.settings = later.settings.or(std::mem::take(&mut self.settings));
        self.scheduler = later.scheduler.or(self.scheduler.take());
        self.balancer = later.balancer.or(self.balancer.take());
        self.quota = later.quota.or(self.quota);
        Ok(())
    }
}

impl<T> From<HandlerRoute<T>> for Route {
    fn from(typed: HandlerRoute<T>) -> Self {
        typed.route
    }
}

impl<T> From<ListenerRoute<T>> for Route {
    fn from(ListenerRoute { mut route, .. }: ListenerRoute<T>) -> Self {
        let middleware = std::mem::take(&mut route.middleware);
        if let Handlers::Listeners(listeners) = &mut route.handlers {
            listeners.iter_mut().for_each(|listener| listener.middleware.clone_from(&middleware));
        }
        route
    }
}

impl<T> fmt::Debug for HandlerRoute<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HandlerRoute").field(&self.route).finish()
    }
}

impl<T> fmt::Debug for ListenerRoute<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ListenerRoute").field(&self.route).finish()
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Route").field("topic", &self.topic).finish_non_exhaustive()
    }
}
