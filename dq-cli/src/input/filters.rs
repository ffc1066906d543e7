//! The flags that say which messages are meant.

use clap::builder::NonEmptyStringValueParser;
use dq_core::{Filter, Group, MessageModel, Reason, Status};

use super::parse_header;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters (a message must match all that are given)")]
#[group(id = "filters", multiple = true)]
pub(crate) struct Filters {
    /// Of live messages: waiting, due or running; or a list
    #[arg(long, value_name = "S,..", value_delimiter = ',')]
    status: Vec<Status>,
    /// single, segmented, recurring or everywhere; or a list
    #[arg(long, value_name = "M,..", value_delimiter = ',')]
    model: Vec<MessageModel>,
    /// In this group
    #[arg(long, value_name = "G", allow_negative_numbers = true)]
    group: Option<Group>,
    /// With an id that starts with this
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new(), allow_negative_numbers = true)]
    id_prefix: Option<String>,
    /// With this header; may be given several times
    #[arg(long, value_name = "K=V", value_parser = parse_header)]
    header: Vec<(String, String)>,
    /// Of parked messages: a reason such as retries-exhausted; or a list
    #[arg(long, value_name = "R,..", value_delimiter = ',')]
    reason: Vec<Reason>,
    /// With a last error that contains this, in the same case
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new(), allow_negative_numbers = true)]
    error: Option<String>,
}

impl Filters {
    pub(crate) const NAMES: [&str; 7] =
        ["status", "model", "group", "id_prefix", "header", "reason", "error"];

    /// Whether a store reads only one group's live messages for them.
    pub(crate) fn has_group(&self) -> bool {
        self.group.is_some()
    }

    /// For a command that only reads: with no flag it means everything.
    pub(crate) fn or_all(self) -> Filter {
        self.narrow(Filter::all())
    }

    /// For a command that changes messages: with no flag and without `all`, the queue refuses it.
    pub(crate) fn unless_all(self, all: bool) -> Filter {
        self.narrow(if all { Filter::all() } else { Filter::new() })
    }

    fn narrow(self, filter: Filter) -> Filter {
        let filter = self.status.into_iter().fold(filter, Filter::status);
        let filter = self.model.into_iter().fold(filter, Filter::model);
        let filter = self.group.into_iter().fold(filter, Filter::group);
        let filter = self.id_prefix.into_iter().fold(filter, Filter::id_prefix);
        let filter = self.header.into_iter().fold(filter, |filter, (name, value)| filter.header(name, value));
        let filter = self.reason.into_iter().fold(filter, Filter::reason);
        self.error.into_iter().fold(filter, Filter::error)
    }
}
