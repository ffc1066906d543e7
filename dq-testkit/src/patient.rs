//! Calls that tolerate whatever the contract lets a healthy store do: be busy, be unavailable, give short pages.

use std::sync::Arc;
use std::time::Duration;

use dq_core::backend::Delays;
use dq_core::store::{
    Cursor, Page, PageRequest, Put, PutResult, Record, Remove, Removed, Reply, Settled, Settlement, Shelf,
    Store, StoreError, Timed, Timestamp, TopicName,
};
use tokio::time::{Instant, sleep};

/// How long to wait for something that should happen at once. Only a store that is at fault uses it up.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

/// More pages than any listing of the kit has items.
const MAX_PAGES: usize = 20_000;

/// Pauses between tries, a little longer each time.
pub(crate) struct Tries {
    deadline: Instant,
    delays: Delays,
}

impl Tries {
    pub(crate) fn new() -> Self {
        let delays = Delays::new(Duration::from_millis(1), Duration::from_millis(50));
        Self { deadline: Instant::now() + PATIENCE, delays }
    }

    /// Waits, and tells whether there is time left for another try.
    pub(crate) async fn again(&mut self) -> bool {
        sleep(self.delays.advance()).await;
        Instant::now() < self.deadline
    }
}

/// Repeats a call for as long as the store says that it did not run and may work later.
pub(crate) async fn call<T, F: Future<Output = Reply<T>>>(call: impl Fn() -> F) -> Reply<T> {
    let mut tries = Tries::new();
    loop {
        match call().await {
            Err(error) if error.is_transient() && !error.may_have_applied() && tries.again().await => {}
            reply => return reply,
        }
    }
}

/// A result for each entry of a batch, with the time of the call that gave it.
pub(crate) type Results<T> = Result<Vec<Timed<T>>, StoreError>;

async fn batch<E: Clone, T: PartialEq, F: Future<Output = Reply<Vec<T>>>>(
    entries: &[E],
    busy: T,
    send: impl Fn(Vec<E>) -> F,
) -> Results<T> {
    let mut open: Vec<_> = (0..entries.len()).collect();
    let (mut done, mut tries) = (Vec::new(), Tries::new());
    loop {
        let reply = call(|| send(open.iter().map(|&at| entries[at].clone()).collect())).await?;
        if reply.value.len() != open.len() {
            let (results, entries) = (reply.value.len(), open.len());
            return Err(StoreError::broken(format_args!("{results} results came for {entries} entries")));
        }
        for (at, result) in std::mem::take(&mut open).into_iter().zip(reply.value) {
            if result == busy { open.push(at) } else { done.push((at, Timed::new(reply.now, result))) }
        }
        if open.is_empty() {
            done.sort_by_key(|&(at, _)| at);
            return Ok(done.into_iter().map(|(_, result)| result).collect());
        }
        if !tries.again().await {
            return Err(StoreError::broken("a record that nobody has locked stays busy"));
        }
    }
}

/// Reads pages to the end of a listing.
pub(crate) async fn pages<T, F: Future<Output = Reply<Page<T>>>>(
    first: PageRequest,
    read: impl Fn(PageRequest) -> F,
) -> Result<Vec<Vec<T>>, StoreError> {
    let (mut request, mut pages) = (first, Vec::new());
    while pages.len() < MAX_PAGES {
        let page = call(|| read(request.clone())).await?.value;
        if page.items.len() > request.limit {
            let (items, limit) = (page.items.len(), request.limit);
            return Err(StoreError::broken(format_args!("a page has {items} items; its limit is {limit}")));
        }
        pages.push(page.items);
        // Through text, as it would travel to a browser and back.
        let Some(cursor) = page.next else { return Ok(pages) };
        request = request.after(Cursor::new(cursor.as_str()));
    }
    Err(StoreError::broken("the listing does not end"))
}

/// One topic of a store, whose calls are retried.
#[derive(Clone)]
pub(crate) struct Patient {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) topic: TopicName,
}

impl Patient {
    pub(crate) async fn put(&self, puts: &[Put]) -> Results<PutResult> {
        batch(puts, PutResult::Busy, |puts| async move { self.store.put(&self.topic, &puts).await }).await
    }

    pub(crate) async fn settle(&self, all: &[Settlement]) -> Results<Settled> {
        batch(all, Settled::Busy, |all| async move { self.store.settle(&self.topic, &all).await }).await
    }

    pub(crate) async fn remove(&self, shelf: Shelf, all: &[Remove]) -> Results<Removed> {
        batch(all, Removed::Busy, |all| async move { self.store.remove(&self.topic, shelf, &all).await })
            .await
    }

    pub(crate) async fn pages(
        &self,
        shelf: Shelf,
        first: PageRequest,
    ) -> Result<Vec<Vec<Record>>, StoreError> {
        pages(first, |page| async move { self.store.list(&self.topic, shelf, &page).await }).await
    }

    pub(crate) async fn topics(&self, first: PageRequest) -> Result<Vec<TopicName>, StoreError> {
        Ok(pages(first, |page| async move { self.store.topics(&page).await }).await?.concat())
    }

    pub(crate) async fn now(&self) -> Result<Timestamp, StoreError> {
        let id = crate::fixtures::id("clock");
        Ok(call(|| self.store.get(&self.topic, Shelf::Live, &id)).await?.now)
    }

    /// Waits until the store's clock shows `time`, which must be near.
    pub(crate) async fn reach(&self, time: Timestamp) -> Result<(), StoreError> {
        let mut tries = Tries::new();
        while self.now().await? < time {
            if !tries.again().await {
                return Err(StoreError::broken(format_args!("the store's clock does not reach {time:?}")));
            }
        }
        Ok(())
    }
}
