//! What `listen` does with each delivery.

use std::sync::Arc;

use dq_core::{Delivery, HandlerResult};
use tokio::sync::watch;

use super::child::{Failure, Program};
use super::printer::Printer;
use crate::output::{Format, Log};

pub(super) struct Handler {
    printer: Printer,
    program: Option<Program>,
    tally: watch::Sender<Tally>,
}

#[derive(Default)]
pub(super) struct Tally {
    /// Deliveries that are being printed, or whose command runs.
    pub working: usize,
    /// Deliveries that succeeded or failed.
    pub ended: usize,
    /// Why this process can handle no more: the output is gone, or the program is.
    pub fault: Option<anyhow::Error>,
}

impl Handler {
    pub(super) fn new(program: Option<Program>, format: Format) -> Self {
        Self { printer: Printer::spawn(format), program, tally: watch::Sender::default() }
    }

    pub(super) async fn deliver(self: Arc<Self>, delivery: Delivery<Vec<u8>>) -> HandlerResult<()> {
        self.tally.send_modify(|tally| tally.working += 1);
        let result = self.print_and_run(&delivery).await;
        self.tally.send_modify(|tally| tally.working -= 1);
        let result = match result {
            Ok(()) => Ok(()),
            Err(Failure::OfTheMessage(error)) => Err(error),
            // Any answer would acknowledge the message or cost it an attempt. So never answer: the shutdown that
            // follows the fault hands it back, with nothing counted.
            Err(Failure::OfThisProcess(fault)) => {
                self.tally.send_modify(|tally| tally.fault = tally.fault.take().or(Some(fault)));
                return std::future::pending().await;
            }
        };
        self.tally.send_modify(|tally| tally.ended += 1);
        result
    }

    async fn print_and_run(&self, delivery: &Delivery<Vec<u8>>) -> Result<(), Failure> {
        self.printer.print(delivery).await.map_err(Failure::OfThisProcess)?;
        match &self.program {
            Some(program) => program.run(delivery).await,
            None => Ok(()),
        }
    }

    pub(super) async fn until(&self, condition: impl FnMut(&Tally) -> bool) {
        let _ = self.tally.subscribe().wait_for(condition).await;
    }

    pub(super) fn explain_the_wait(&self) {
        let working = self.tally.borrow().working;
        if working > 0 && self.program.is_some() {
            Log::line(&format!(
                "waiting for {working} running; interrupt again to kill them and hand them back"
            ));
        }
    }

    pub(super) fn take_fault(&self) -> Option<anyhow::Error> {
        self.tally.send_replace(Tally::default()).fault
    }
}
