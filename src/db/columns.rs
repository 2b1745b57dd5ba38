//! Wrappers that store our own types in SQLite columns.

use jiff::Timestamp;
use rusqlite::ToSql;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::json;

/// A value stored as JSON text.
pub struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        json::encode(&self.0).to_sql(column)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

/// A time stored as microseconds since 1970, so that SQL can compare it.
pub struct Time(pub Timestamp);

impl Time {
    pub fn now() -> Self {
        Self(Timestamp::now())
    }
}

impl ToSql for Time {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        self.0.as_microsecond().to_sql(column)
    }
}

impl FromSql for Time {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Timestamp::from_microsecond(value.as_i64()?).map(Self).map_err(FromSqlError::other)
    }
}
