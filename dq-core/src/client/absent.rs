//! The store behind a delivery that a test made without one.

use crate::store::*;

pub(crate) struct AbsentStore;

fn absent<T>() -> Reply<T> {
    Err(StoreError::refused(
        "this delivery was made for a test and has no queue; give it one with Meta::with_queue",
    ))
}

#[async_trait]
impl Store for AbsentStore {
    async fn put(&self, _: &TopicName, _: &[Put]) -> Reply<Vec<PutResult>> {
        absent()
    }
    async fn claim(&self, _: &TopicName, _: &Claim) -> Reply<Claimed> {
        absent()
    }
    async fn settle(&self, _: &TopicName, _: &[Settlement]) -> Reply<Vec<Settled>> {
        absent()
    }
    async fn remove(&self, _: &TopicName, _: Shelf, _: &[Remove]) -> Reply<Vec<Removed>> {
        absent()
    }
    async fn get(&self, _: &TopicName, _: Shelf, _: &Id) -> Reply<Option<Record>> {
        absent()
    }
    async fn list(&self, _: &TopicName, _: Shelf, _: &PageRequest) -> Reply<Page<Record>> {
        absent()
    }
    async fn stats(&self, _: &TopicName, _: &StatsRequest) -> Reply<Stats> {
        absent()
    }
    async fn topics(&self, _: &PageRequest) -> Reply<Page<TopicName>> {
        absent()
    }
    async fn set_paused(&self, _: &TopicName, _: bool) -> Reply<()> {
        absent()
    }
    async fn nodes(&self, _: &TopicName, _: &NodeUpdate) -> Reply<Vec<NodeEntry>> {
        absent()
    }
}
