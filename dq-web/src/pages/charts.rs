//! The live charts of a topic.

use std::fmt::Write;
use std::time::{Duration, SystemTime};

use super::show;
use crate::samples::{KEPT_FOR, Sample};

const SHORTEST_WINDOW: Duration = Duration::from_secs(30);
/// Nobody looked for this long, so the line has a gap.
const GAP: Duration = Duration::from_secs(30);
/// About the span that a sample's rates are of.
const HEARTBEAT: Duration = Duration::from_secs(5);

/// Drawn in a box of 100 by 100.
pub(super) struct Chart {
    pub title: &'static str,
    pub tone: &'static str,
    pub latest: String,
    pub peak: String,
    pub window: String,
    /// SVG paths.
    pub line: String,
    pub area: String,
}

pub(super) fn of(samples: &[Sample], now: SystemTime) -> [Chart; 3] {
    let per_second = |value| format!("{}/s", show::rate(value));
    let late = |seconds| show::duration(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    [
        draw(("Throughput", "good"), samples, now, |sample| sample.done_per_s, per_second),
        draw(("Failures", "bad"), samples, now, |sample| sample.failed_per_s, per_second),
        draw(("Lateness, at most", "info"), samples, now, |sample| sample.lateness, late),
    ]
}

fn draw(
    (title, tone): (&'static str, &'static str),
    samples: &[Sample],
    now: SystemTime,
    value: fn(&Sample) -> f64,
    show_value: fn(f64) -> String,
) -> Chart {
    let age = |sample: &Sample| now.duration_since(sample.at).unwrap_or_default();
    let window = samples.first().map(age).unwrap_or_default().clamp(SHORTEST_WINDOW, KEPT_FOR);
    let peak = samples.iter().map(value).fold(0.0, f64::max);
    let x = |age: Duration| (100.0 - 100.0 * age.div_duration_f64(window)).max(0.0);
    let y = |sample: &Sample| 99.0 - if peak > 0.0 { 90.0 * value(sample) / peak } else { 0.0 };
    let (mut line, mut area) = (String::new(), String::new());
    for run in samples.chunk_by(|earlier, later| earlier.at + GAP > later.at) {
        let (Some(first), Some(last)) = (run.first(), run.last()) else { continue };
        let start = x(age(first) + HEARTBEAT);
        let mut path = format!("M{start:.1} {:.1}", y(first));
        run.iter().for_each(|sample| _ = write!(path, "L{:.1} {:.1}", x(age(sample)), y(sample)));
        let _ = write!(area, "{path}L{:.1} 100L{start:.1} 100Z", x(age(last)));
        line += &path;
    }
    let latest = show_value(samples.last().map_or(0.0, value));
    Chart { title, tone, latest, peak: show_value(peak), window: show::duration(window), line, area }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_scaled_to_its_peak_and_breaks_where_nobody_looked() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1000);
        let sample = |(age, done_per_s)| Sample {
            at: now - Duration::from_secs(age),
            done_per_s,
            failed_per_s: 0.0,
            lateness: 0.0,
        };
        let [done, failed, _] = of(&[(100, 10.0), (90, 20.0), (0, 0.0)].map(sample), now);
        assert_eq!(done.line, "M0.0 54.0L0.0 54.0L10.0 9.0M95.0 99.0L100.0 99.0");
        assert_eq!([done.latest, done.peak, failed.peak], ["0/s", "20/s", "0/s"]);
    }
}
