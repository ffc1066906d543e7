//! `RedisStore` against real servers.

mod deployments;
