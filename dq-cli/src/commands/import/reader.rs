//! Cutting a file into batches of numbered lines.

use std::io::{self, BufRead, BufReader, Read};

use tokio::sync::mpsc;

use super::line::Line;
use crate::input;

const BUFFER_BYTES: usize = 512 << 10;
const BATCH_LINES: usize = 4000;

/// Each line that is not blank, by its number from 1: what it asks for, or why it is bad.
type Batch = Vec<(u64, Result<Line, String>)>;

pub(super) type Batches = mpsc::Receiver<io::Result<Batch>>;

/// Reads on a thread of its own, one batch ahead of the sender.
pub(super) fn spawn(file: impl Read + Send + 'static, longest_line: u64) -> Batches {
    let (sender, batches) = mpsc::channel(1);
    std::thread::spawn(move || {
        let text = BufReader::with_capacity(BUFFER_BYTES, input::text(file));
        let mut reader = Reader { text, longest_line, number: 0 };
        while let Some(batch) = reader.next_batch().transpose() {
            let failed = batch.is_err();
            if sender.blocking_send(batch).is_err() || failed {
                break;
            }
        }
    });
    batches
}

struct Reader<R> {
    text: BufReader<R>,
    longest_line: u64,
    number: u64,
}

impl<R: Read> Reader<R> {
    /// A batch ends with the whole lines that have arrived. That bounds its size, and no line waits for a slow pipe.
    fn next_batch(&mut self) -> io::Result<Option<Batch>> {
        let (mut batch, mut bytes) = (Batch::new(), Vec::new());
        while batch.is_empty() || (batch.len() < BATCH_LINES && self.text.buffer().contains(&b'\n')) {
            bytes.clear();
            if self.text.by_ref().take(self.longest_line).read_until(b'\n', &mut bytes)? == 0 {
                return Ok(None);
            }
            self.number += 1;
            // Some lines of an array would pass for messages and others not, so none is sent.
            if self.number == 1 && bytes.trim_ascii_start().starts_with(b"[") {
                let why = "line 1 begins a JSON array; `jq -c '.[]'` turns one into JSON Lines";
                return Err(io::Error::new(io::ErrorKind::InvalidData, why));
            }
            if bytes.len() as u64 == self.longest_line && !bytes.ends_with(b"\n") {
                self.text.skip_until(b'\n')?;
                let why = format!("it is over {} bytes long, too long for max_payload", self.longest_line);
                batch.push((self.number, Err(why)));
            } else {
                batch.extend(Line::parse(&bytes).transpose().map(|line| (self.number, line)));
            }
        }
        Ok(Some(batch))
    }
}
