//! Senders and listeners that keep one topic busy, and the check that each message arrived once.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use dq_harness::wait_until;
use serde_json::{Value, json};

use crate::dq::{Dq, Running};

const BETWEEN_SENDS: Duration = Duration::from_millis(4);

#[derive(Default)]
pub(crate) struct Traffic {
    senders: Vec<Sender>,
    listeners: Vec<Running>,
    /// How often each id was delivered.
    heard: BTreeMap<String, usize>,
}

/// A `dq import`, and the thread that writes its lines until `stop` is dropped.
struct Sender {
    import: Running,
    stop: mpsc::Sender<()>,
    ids: JoinHandle<Vec<String>>,
}

impl Traffic {
    /// Starts a sender and some listeners, all at once.
    pub(crate) fn join(&mut self, dq: &Dq, listeners: usize) {
        self.listeners.extend((0..listeners).map(|_| dq.spawn("listen traffic", Stdio::null())));
        let ((input, mut lines), (stop, stopped)) = (io::pipe().unwrap(), mpsc::channel());
        let (import, sender) = (dq.spawn("import traffic -", input), self.senders.len());
        let ids = thread::spawn(move || {
            let mut ids = Vec::new();
            while stopped.recv_timeout(BETWEEN_SENDS) == Err(RecvTimeoutError::Timeout) {
                let (id, after) = (format!("{sender}-{}", ids.len()), format!("{}ms", ids.len() % 7 * 50));
                // The import's own report says why it stopped reading.
                if writeln!(lines, "{}", json!({"id": id, "payload": id, "after": after})).is_err() {
                    break;
                }
                ids.push(id);
            }
            ids
        });
        self.senders.push(Sender { import, stop, ids });
    }

    /// Waits until each listener has taken 20 more messages.
    pub(crate) fn wait_for_every_listener(&mut self) {
        self.read();
        let mut counts = vec![0; self.listeners.len()];
        wait_until("every listener has taken messages", || {
            counts.iter_mut().zip(self.read()).for_each(|(count, more)| *count += more);
            counts.iter().all(|&count| count >= 20)
        });
    }

    /// Gives the number of new deliveries of each listener.
    fn read(&mut self) -> Vec<usize> {
        self.listeners.iter_mut().map(|listener| note(&mut self.heard, &listener.new_objects())).collect()
    }

    /// Stops the senders, lets the listeners drain the topic, and gives the number of messages.
    pub(crate) fn finish(mut self, inspector: &Dq) -> usize {
        let mut sent = Vec::new();
        for Sender { import, stop, ids } in self.senders.drain(..) {
            drop(stop);
            let (ids, report) = (ids.join().unwrap(), import.wait().remove(0));
            assert!(!ids.is_empty() && report["sent"] == ids.len() && report["complete"] == true, "{report}");
            sent.extend(ids);
        }
        wait_until("the topic is empty", || inspector.run("list traffic").is_empty());
        for listener in self.listeners {
            note(&mut self.heard, &listener.stop());
        }
        let wrong: Vec<_> =
            sent.iter().map(|id| (id, self.heard.get(id))).filter(|(_, times)| *times != Some(&1)).collect();
        assert!(wrong.is_empty(), "not delivered exactly once: {wrong:?}");
        assert_eq!(self.heard.len(), sent.len(), "some deliveries were never sent");
        sent.len()
    }
}

fn note(heard: &mut BTreeMap<String, usize>, deliveries: &[Value]) -> usize {
    for delivery in deliveries {
        assert_eq!(delivery["payload"], delivery["id"]);
        *heard.entry(delivery["id"].as_str().unwrap().into()).or_default() += 1;
    }
    deliveries.len()
}
