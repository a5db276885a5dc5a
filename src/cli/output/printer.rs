//! How results are printed, and what any command may print: notices and its failure.

use std::net::SocketAddr;

use serde::Serialize;
use serde_json::json;

use super::terminal::{print_json, print_notice, remark, say, write_error};
use crate::{
    error::{Error, Result, fail},
    spec::Report,
};

pub(in crate::cli) struct Printer {
    pub json: bool,
    pub quiet: bool,
    /// The id of the job that is under way, for the report of its failure.
    pub job: String,
}

impl Printer {
    /// Fails if a result could not be printed. The work itself is done by then.
    pub fn check_written(&self) -> Result<()> {
        let Some(cause) = write_error() else {
            return Ok(());
        };
        let hint = if self.job.is_empty() {
            String::new()
        } else {
            format!(
                ", and `weirgate jobs show {}` says what it stored",
                self.job
            )
        };
        fail!(
            Disk,
            "cannot write standard output: {cause}; the command itself has succeeded{hint}"
        )
    }

    /// Prints the value with `--json`, and otherwise calls `as_text`.
    pub(super) fn json_or(&self, value: &impl Serialize, as_text: impl FnOnce()) {
        if self.json {
            print_json(value)
        } else {
            as_text()
        }
    }

    /// As [`Self::json_or`], for a text that `--quiet` leaves out.
    pub(super) fn json_or_summary(&self, value: &impl Serialize, as_text: impl FnOnce()) {
        if self.json {
            print_json(value);
        } else if !self.quiet {
            as_text();
        }
    }

    pub fn notices(&self, notices: &[String]) {
        for notice in notices {
            print_notice(notice);
        }
    }

    pub fn failure(&self, cause: &Error) {
        if self.json {
            print_json(&Report::failed(&self.job, cause));
        }
        // A parser's message has several lines. Indented, none of them can pass for another
        // message.
        for (at, line) in cause.to_string().split('\n').enumerate() {
            let prefix = if at == 0 { "error: " } else { "  | " };
            remark(format!("{prefix}{line}"));
        }
    }

    pub fn checked(&self) {
        self.json_or(&json!({ "valid": true }), || {
            say("the configuration is valid")
        });
    }

    pub fn listening(&self, grpc: SocketAddr, http: SocketAddr) {
        self.json_or(&json!({ "listen": grpc, "http": http }), || {
            say(format!(
                "listening on grpc://{grpc}, with HTTP and a status page on the same port, and metrics on http://{http}/metrics"
            ));
        });
    }
}
