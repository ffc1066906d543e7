//! The addresses of pages.
//!
//! All pages are in one folder, and names go in the query. So relative links work under any prefix, and no name can be
//! taken for a path.

use std::fmt::{self, Display};
use std::str::FromStr;

use axum::response::{IntoResponse, Redirect, Response};

use crate::problem::{Problem, Result};

/// A page and its parameters. It is displayed as a relative URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Link {
    pub page: &'static str,
    params: Vec<(String, String)>,
}

impl Link {
    pub(crate) fn to(page: &'static str) -> Self {
        Self { page, params: Vec::new() }
    }

    /// From a query or a form's body.
    pub(crate) fn parse(page: &'static str, encoded: &[u8]) -> Self {
        Self { page, params: form_urlencoded::parse(encoded).into_owned().collect() }
    }

    /// Another page with the same parameters.
    pub(crate) fn on(&self, page: &'static str) -> Self {
        Self { page, ..self.clone() }
    }

    pub(crate) fn with(&self, name: &str, value: impl Display) -> Self {
        let mut link = self.without(name);
        link.params.push((name.into(), value.to_string()));
        link
    }

    pub(crate) fn without(&self, name: &str) -> Self {
        Self { page: self.page, params: self.params.iter().filter(|(key, _)| key != name).cloned().collect() }
    }

    /// With only these parameters, and none that is empty.
    pub(crate) fn keeping(&self, names: &[&str]) -> Self {
        let kept = self.params.iter().filter(|(key, value)| names.contains(&&**key) && !value.is_empty());
        Self { page: self.page, params: kept.cloned().collect() }
    }

    pub(crate) fn params(&self) -> &[(String, String)] {
        &self.params
    }

    /// A form sends its empty fields too, so those count as absent.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.params.iter().find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| &**value)
    }

    pub(crate) fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub(crate) fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &str| {
            text.parse().map_err(|error: T::Err| match error.to_string() {
                named if named.starts_with("invalid ") && named.contains(':') => Problem::bad_request(named),
                why => Problem::bad_request(format!("invalid {name}: {why}")),
            })
        };
        self.get(name).map(parse).transpose()
    }

    pub(crate) fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.parsed(name)?.ok_or_else(|| Problem::bad_request(format!("`{name}` is missing")))
    }

    /// For a change, where a parameter that was ignored would widen it.
    pub(crate) fn check_strictly(&self, known: &[&str]) -> Result<()> {
        for (at, (name, value)) in self.params.iter().enumerate() {
            let why = match () {
                () if !known.contains(&&**name) => "is not known here",
                () if value.is_empty() => "is empty",
                () if self.params[..at].iter().any(|(earlier, _)| earlier == name) => "is given twice",
                () => continue,
            };
            return Err(Problem::bad_request(format!("the parameter {name:?} {why}")));
        }
        Ok(())
    }
}

impl Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.params).finish();
        write!(f, "{}{}{query}", self.page, if query.is_empty() { "" } else { "?" })
    }
}

impl IntoResponse for Link {
    fn into_response(self) -> Response {
        Redirect::to(&self.to_string()).into_response()
    }
}
