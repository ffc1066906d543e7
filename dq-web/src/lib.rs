//! A dashboard and an HTTP API for the dq delay queue, as an axum [`Router`](axum::Router).
//!
//! ```no_run
//! use dq_memory::{MemoryStore, Queue};
//! use dq_web::{Access, Dashboard, Role};
//!
//! # #[tokio::main] async fn main() -> dq_memory::anyhow::Result<()> {
//! let queue = Queue::new(MemoryStore::new());
//! let access = Access::token(std::env::var("DQ_TOKEN")?, Role::Full);
//! let app = axum::Router::new().nest_service("/queue", Dashboard::new(queue, access).router()?);
//! axum::serve(tokio::net::TcpListener::bind("127.0.0.1:3000").await?, app).await?;
//! # Ok(()) }
//! ```
//!
//! | the API, under the same prefix | |
//! | --- | --- |
//! | `POST /api/topics/{topic}/messages` | sends a [`SendLine`](dq_core::SendLine), or an array of them |
//! | `GET`, `DELETE /api/topics/{topic}/messages/{id}` | gives or cancels a message |
//! | `GET /api/topics/{topic}` | gives a topic's [`Overview`](dq_core::Overview) |

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod access;
mod actions;
mod api;
mod app;
mod assets;
mod cache;
mod dashboard;
mod guard;
mod link;
mod pages;
mod problem;
mod redaction;
mod samples;
mod search;
mod survey;
mod tasks;

pub use self::access::{Access, Role, random_token};
pub use self::dashboard::Dashboard;
