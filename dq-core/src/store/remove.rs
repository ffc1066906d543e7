//! The requests and answers of [`Store::remove`](super::Store::remove) and [`Store::purge`](super::Store::purge).

use super::{Id, Version};

/// One record to delete.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remove {
    /// The record's id.
    pub id: Id,
    /// If set, delete it only if it has exactly this version.
    pub version: Option<Version>,
    /// Deleting a live record is entered in the topic's [history](super::Retention), if it keeps one.
    pub is_cancel: bool,
}

impl Remove {
    /// Deletes whichever record has this id.
    pub fn new(id: Id) -> Self {
        Self { id, version: None, is_cancel: false }
    }

    /// As [`new`](Self::new), for a [cancel](Self::is_cancel).
    pub fn cancel(id: Id) -> Self {
        Self { is_cancel: true, ..Self::new(id) }
    }

    /// Deletes it only if it has exactly this version.
    #[must_use]
    pub fn with_version(self, version: Version) -> Self {
        Self { version: Some(version), ..self }
    }
}

/// What became of a [`Remove`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Removed {
    /// The record was deleted.
    Deleted {
        /// Whether it [was running](super::Record::is_running).
        was_running: bool,
    },
    /// There is no record with this id, or it has another version.
    Absent,
    /// Someone has the record locked, and nothing was changed. dq-core tries again.
    Busy,
}

/// What one call of a purge did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Purged {
    /// How many records it deleted, on both shelves.
    pub records: u64,
    /// Whether nothing is left. Otherwise dq-core calls again.
    pub is_done: bool,
}

impl Purged {
    /// An answer from its parts.
    pub fn new(records: u64, is_done: bool) -> Self {
        Self { records, is_done }
    }
}
