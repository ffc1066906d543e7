//! Where a process writes its part of the history.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::history::{Entry, Event, FaultKind, Micros, ProcessId, micros};

/// Writes one process's entries. Other processes may share its file or list.
#[derive(Clone, Debug)]
pub struct Journal {
    pub(crate) process: ProcessId,
    sink: Arc<Sink>,
}

#[derive(Debug)]
enum Sink {
    /// On tokio's clock, which read `Instant` at `Micros`.
    Simulated(Mutex<Vec<Entry>>, Instant, Micros),
    /// On the system's clock. Each line is written at once, so that a kill loses none.
    Real(Mutex<File>),
}

impl Journal {
    pub(crate) fn simulated(start: SystemTime) -> Self {
        Self { process: 0, sink: Arc::new(Sink::Simulated(Mutex::default(), Instant::now(), time(start))) }
    }

    pub(crate) fn real(process: ProcessId, file: File) -> Self {
        Self { process, sink: Arc::new(Sink::Real(Mutex::new(file))) }
    }

    /// A journal that writes to the same place, about another process.
    pub fn about(&self, process: ProcessId) -> Self {
        Self { process, sink: self.sink.clone() }
    }

    /// The time on the history's clock.
    pub fn now(&self) -> Micros {
        match &*self.sink {
            Sink::Simulated(_, started, start) => start + micros(started.elapsed()),
            Sink::Real(_) => time(SystemTime::now()),
        }
    }

    pub(crate) fn write(&self, event: Event) {
        let entry = Entry { at: self.now(), process: self.process, event };
        match &*self.sink {
            Sink::Simulated(entries, ..) => entries.lock().push(entry),
            Sink::Real(file) => {
                let mut line = serde_json::to_vec(&entry).expect("entries are plain data");
                line.push(b'\n');
                file.lock().write_all(&line).expect("cannot write the history");
            }
        }
    }

    /// Notes a fault that begins now.
    pub fn fault(&self, kind: FaultKind, length: Duration) {
        let from = self.now();
        self.write(Event::Fault { kind, from, until: from.saturating_add(micros(length)) });
    }

    /// Notes a fault that ends now.
    pub fn fault_since(&self, kind: FaultKind, from: Micros) {
        self.write(Event::Fault { kind, from, until: self.now() });
    }

    /// Takes the entries that are kept in memory.
    pub(crate) fn take(&self) -> Vec<Entry> {
        match &*self.sink {
            Sink::Simulated(entries, ..) => std::mem::take(&mut entries.lock()),
            Sink::Real(_) => Vec::new(),
        }
    }
}

/// The length of a fault from which its process never recovers.
pub const FOR_GOOD: Duration = Duration::from_hours(24 * 365);

pub(crate) fn time(time: SystemTime) -> Micros {
    micros(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}
