//! The steps by which a worker stops.

use tokio_util::sync::CancellationToken;

/// The three steps of a shutdown, in their order.
#[derive(Clone, Default)]
pub(super) struct Stop {
    /// Nothing more is claimed or started, and running handlers are told.
    pub stopping: CancellationToken,
    /// The grace is over, and running handlers are dropped.
    pub aborting: CancellationToken,
    /// The report is made, and every task ends.
    pub stopped: CancellationToken,
}

impl Stop {
    pub(super) fn without_grace(&self) {
        self.stopping.cancel();
        self.aborting.cancel();
    }
}
