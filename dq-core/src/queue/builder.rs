//! Setting a queue up.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Inner, Queue};
use crate::client::{Client, Outboxes};
use crate::settings::{QueueConfig, setters};
use crate::{Compression, Propagator, Result, Settings, Store};

/// Sets up a [`Queue`].
///
/// ```
/// use dq_memory::{Compression, MemoryStore, Queue};
///
/// let queue = Queue::builder(MemoryStore::new()).compression(Compression::Lz4).max_payload(8 << 20).build()?;
/// # Ok::<(), dq_memory::Error>(())
/// ```
#[must_use = "call `build` to get the queue"]
pub struct QueueBuilder {
    store: Arc<dyn Store>,
    from_code: Settings,
    from_file: Settings,
    propagator: Option<Arc<dyn Propagator>>,
    seed: Option<u64>,
}

impl QueueBuilder {
    pub(super) fn new(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            from_code: Settings::default(),
            from_file: Settings::default(),
            propagator: None,
            seed: None,
        }
    }

    fn settings_mut(&mut self) -> &mut Settings {
        &mut self.from_code
    }

    setters! {
        /// How payloads are compressed when sent. The default is not at all.
        compression: Compression,
        /// The largest payload in bytes, when sent and when unpacked. The default is 1 MiB.
        max_payload: usize,
        /// How long a call to the store may take, repeats included, before it fails. Waiting behind other calls
        /// that the store answers does not count. The default is 5 s.
        store_timeout: Duration,
    }

    /// Settings for this queue and its workers. They override those made in code, and any given earlier.
    pub fn settings(self, settings: Settings) -> Self {
        Self { from_file: settings.or(self.from_file), ..self }
    }

    /// Carries trace context from sends to deliveries.
    pub fn propagator(self, propagator: impl Propagator) -> Self {
        Self { propagator: Some(Arc::new(propagator)), ..self }
    }

    /// Seeds every random choice of the queue and its workers, such as ids and jitter, so that a test on
    /// paused time replays exactly. Only for tests: two queues with one seed on one store overwrite each other.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// The queue, or the first setting that is out of its range.
    pub fn build(mut self) -> Result<Queue> {
        self.from_file = self.from_file.or(std::mem::take(&mut self.from_code));
        self.from_file.check()?;
        let config = QueueConfig::new(&self.from_file)?;
        Ok(self.assemble(config))
    }

    pub(super) fn assemble(self, config: QueueConfig) -> Queue {
        let client = Arc::new(Client::new(self.store, config.store_timeout, self.seed));
        Queue(Arc::new(Inner {
            outboxes: Arc::new(Outboxes::new(client.clone())),
            client,
            settings: self.from_file,
            max_payload: config.max_payload,
            propagator: self.propagator,
        }))
    }
}

impl fmt::Debug for QueueBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueBuilder").finish_non_exhaustive()
    }
}
