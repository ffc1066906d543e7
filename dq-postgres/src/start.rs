//! What a store checks, and installs, before its first call.

use std::time::Duration;

use dq_core::StoreError;
use sqlx::PgConnection;

use crate::error;
use crate::schema::{LAYOUT_VERSION, Schema, SchemaMode};

/// Installing may have to wait for other instances that do the same.
const INSTALL_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Start<'a> {
    pub(crate) schema: &'a Schema,
    pub(crate) timeout: Duration,
}

impl Start<'_> {
    pub(crate) async fn check_server(&self, connection: &mut PgConnection) -> Result<(), StoreError> {
        let ask = sqlx::query_scalar("SELECT current_setting('server_version_num')::integer / 10000");
        match self.within(self.timeout, ask.fetch_one(connection)).await? {
            13_i32.. => Ok(()),
            major => {
                Err(StoreError::refused(format_args!("dq needs Postgres 13 or later, and this is {major}")))
            }
        }
    }

    pub(crate) async fn see_to_schema(
        &self,
        connection: &mut PgConnection,
        mode: SchemaMode,
    ) -> Result<(), StoreError> {
        let mut version = self.within(self.timeout, self.schema.installed_version(connection)).await?;
        if version < LAYOUT_VERSION && mode == SchemaMode::Install {
            self.within(self.timeout.max(INSTALL_TIMEOUT), self.schema.install(connection)).await?;
            version = self.within(self.timeout, self.schema.installed_version(connection)).await?;
        }
        match version {
            LAYOUT_VERSION => Ok(()),
            0 if mode == SchemaMode::EmptyIfMissing => Ok(()),
            0 => Err(error::not_installed(self.schema)),
            _ => Err(StoreError::refused(format_args!(
                "cannot use the schema {:?}: it has layout version {version}, and this version of dq works with \
                 {LAYOUT_VERSION}",
                self.schema.name()
            ))),
        }
    }

    async fn within<T>(
        &self,
        limit: Duration,
        step: impl Future<Output = sqlx::Result<T>>,
    ) -> Result<T, StoreError> {
        let answer = tokio::time::timeout(limit, step).await.map_err(|_| error::no_answer(limit))?;
        answer.map_err(|cause| error::call_failed(self.schema, cause))
    }
}
