//! The request and answer of [`Store::remove`](super::Store::remove).

use super::{Id, Version};

/// One record to delete.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remove {
    /// The record's id.
    pub id: Id,
    /// If set, delete it only if it has exactly this version.
    pub version: Option<Version>,
}

impl Remove {
    /// Deletes whichever record has this id.
    pub fn new(id: Id) -> Self {
        Self { id, version: None }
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
