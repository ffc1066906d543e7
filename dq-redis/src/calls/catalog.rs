//! A namespace's metadata: its layout's version, its topics, and which of them are paused.

use dq_core::StoreError;
use dq_core::store::{Cursor, MAX_BATCH, Page, PageRequest, Reply, Timed, Timestamp, TopicName};

use super::inspect::foreign_cursor;
use super::{Blob, Calls, parse, script};
use crate::layout::VERSION;
use crate::net::{Lane, Slot};

const CURSOR_PREFIX: &str = "topic:";

impl Calls {
    pub(crate) async fn check_layout(&self) -> Result<(), StoreError> {
        let key = &self.keys.layout;
        let version: Blob =
            parse(self.router.send(Slot::of(key), Lane::Bulk, redis::cmd("GET").arg(key)).await?)?;
        match version.0 {
            Some(version) if version != VERSION.as_bytes() => {
                Err(self.unknown_layout(&String::from_utf8_lossy(&version)))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn unknown_layout(&self, version: &str) -> StoreError {
        let (namespace, version) = (self.keys.namespace(), version.chars().take(20).collect::<String>());
        StoreError::refused(format!(
            "the namespace {namespace:?} or this topic has layout version {}, which is newer than the version \
             {VERSION} that this dq-redis knows, or 2 for a topic with groups; upgrade dq-redis",
            version.escape_debug(),
        ))
    }

    /// Lists a topic before its first write. Scripts ask for this, since in a cluster the list is on another shard.
    pub(super) async fn enlist(&self, topic: &TopicName) -> Result<(), StoreError> {
        self.check_layout().await?;
        self.mark_layout(Slot::of(&self.keys.layout), &self.keys.layout).await?;
        let mut add = redis::cmd("ZADD");
        add.arg(&self.keys.topics).arg(0).arg(topic.as_str());
        self.router.send(Slot::of(&self.keys.topics), Lane::Bulk, &add).await?;
        match self.keys.layout_copy(topic) {
            Some(copy) => self.mark_layout(Slot::of(topic.as_str()), &copy).await,
            None => Ok(()),
        }
    }

    async fn mark_layout(&self, slot: Slot, key: &str) -> Result<(), StoreError> {
        self.router.send(slot, Lane::Bulk, redis::cmd("SET").arg(key).arg(VERSION).arg("NX")).await?;
        Ok(())
    }

    pub(crate) async fn topics(&self, page: &PageRequest) -> Reply<Page<TopicName>> {
        let start = match &page.after {
            Some(cursor) => {
                format!("({}", cursor.as_str().strip_prefix(CURSOR_PREFIX).ok_or_else(foreign_cursor)?)
            }
            None => "-".to_owned(),
        };
        self.check_layout().await?;
        let limit = page.limit.clamp(1, MAX_BATCH);
        let mut command = script::TOPICS.command();
        command.arg(1).arg(&self.keys.topics).arg(start).arg(limit + 1);

        let reply =
            script::TOPICS.run(&self.router, Slot::of(&self.keys.topics), Lane::Bulk, &command).await?;
        let (now, names): (u64, Vec<Blob>) = parse(reply)?;
        let next = (names.len() > limit).then(|| {
            Cursor::new(format!("{CURSOR_PREFIX}{}", String::from_utf8_lossy(names[limit - 1].bytes())))
        });
        let topics = names.iter().take(limit).filter_map(|name| name.name(|name| TopicName::stored(name)));
        Ok(Timed::new(Timestamp::from_micros(now), Page::new(topics.collect(), next)))
    }

    pub(crate) async fn set_paused(&self, topic: &TopicName, paused: bool) -> Reply<()> {
        let mut call = self.call(&script::PAUSE, topic);
        call.command.arg(if paused { "pause" } else { "resume" });
        Ok(Timed::new(Timestamp::from_micros(self.run(call).await?), ()))
    }
}
