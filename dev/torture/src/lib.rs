//! Tries hard to break dq's promises.
//!
//! One workload runs in two ways: [`sim`], seeded and on paused time, and [`crash`], with real processes and a real
//! server. Both write a [`history`], which [`check`] judges.
//!
//! ```
//! let history = dq_torture::sim::simulate(7);
//! let report = dq_torture::check::check(&history);
//! assert_eq!(report.violations, []);
//! assert!(report.totals.deliveries > 0);
//! ```

pub mod check;
pub mod crash;
pub mod history;
pub mod journal;
pub mod sim;
mod state;
mod tap;
mod workload;
