//! What each write mode needs of the other options.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeZone, Timelike, Utc};

use super::{ImportSpec, Mode, OnChanged, OnDuplicate, Period};
use crate::{
    error::{Result, fail},
    phrase::{Phrase, option},
};

impl ImportSpec {
    /// Whether the import deletes or closes stored rows that its source lacks, so that a source
    /// which is cut short does harm.
    pub(crate) fn removes_missing_rows(&self) -> bool {
        match self.mode {
            Some(Mode::Overwrite | Mode::Mirror) => true,
            Some(Mode::History) => !self.partial,
            _ => false,
        }
    }

    /// The option that has all rows applied together at the end, if there is one.
    pub(crate) fn option_for_sets(&self) -> Option<Phrase> {
        match self.mode {
            Some(mode @ (Mode::Mirror | Mode::History)) => Some(option("mode").set_to(mode).into()),
            _ => (!self.within.is_empty()).then(|| option("within").into()),
        }
    }

    /// Whether a row that is read twice is stored once, by its key.
    pub(crate) fn merges_rereads(&self) -> bool {
        match self.mode.unwrap_or_default() {
            Mode::Append => self.on_duplicate != OnDuplicate::Error,
            Mode::Upsert | Mode::Mirror | Mode::History => true,
            Mode::Overwrite | Mode::Error | Mode::Ignore => false,
        }
    }

    /// A time with no offset is in the import's zone, or else in UTC.
    pub(crate) fn as_of_time(&self) -> Result<Option<DateTime<Utc>>> {
        let Some(text) = &self.as_of else {
            return Ok(None);
        };
        let in_zone = |time: NaiveDateTime| {
            let zone = self.timezone.unwrap_or(chrono_tz::UTC);
            Some(zone.from_local_datetime(&time).single()?.to_utc())
        };
        let iso = text.trim().replacen(' ', "T", 1);
        let time = (iso.parse::<DateTime<Utc>>().ok())
            .or_else(|| in_zone(iso.parse().ok()?))
            .or_else(|| in_zone(iso.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN)));
        let fits = |time: &DateTime<Utc>| {
            time.nanosecond().is_multiple_of(1000) && (1..=9999).contains(&time.year())
        };
        match time.filter(fits) {
            Some(time) => Ok(Some(time)),
            None => fail!(
                Usage,
                [
                    option("as_of"),
                    ": {text:?} is not one time in microseconds; write one like 2024-03-01 or 2024-03-01T06:00:00Z"
                ]
            ),
        }
    }

    pub(super) fn check_mode(&self) -> Result<()> {
        let mode = self.mode.unwrap_or_default();
        let of_one_mode = [
            ("within", !self.within.is_empty(), Mode::Overwrite),
            ("as_of", self.as_of.is_some(), Mode::History),
            ("partial", self.partial, Mode::History),
        ];
        for (key, is_given, needed) in of_one_mode {
            if is_given && mode != needed {
                fail!(
                    Usage,
                    [option(key), " needs ", option("mode").set_to(needed)]
                );
            }
        }
        if self.recreate && (mode != Mode::Overwrite || !self.within.is_empty()) {
            let overwrite = option("mode").set_to(Mode::Overwrite);
            fail!(
                Usage,
                [
                    option("recreate"),
                    " replaces the table, so it needs ",
                    overwrite,
                    " of all rows"
                ]
            );
        }
        self.as_of_time()?;
        self.check_sets()?;
        self.check_once()?;
        self.check_files()?;
        self.check_cursor()
    }

    fn check_sets(&self) -> Result<()> {
        let Some(asked) = self.option_for_sets() else {
            return Ok(());
        };
        if self.transaction_rows.is_some() {
            fail!(
                Usage,
                [
                    asked,
                    " applies all rows in one commit; leave out ",
                    option("transaction_rows")
                ]
            );
        }
        if self.graph.is_some() || (self.query.is_some() && !self.has_sources()) {
            fail!(
                Usage,
                [
                    asked,
                    " is for a table that is loaded from a source; use append, overwrite or upsert"
                ]
            );
        }
        Ok(())
    }

    fn check_cursor(&self) -> Result<()> {
        let cursor = || option("cursor");
        if self.cursor.is_none() {
            if self.cursor_lag.is_some() || self.reset_cursor {
                fail!(
                    Usage,
                    [
                        option("cursor_lag"),
                        " and ",
                        option("reset_cursor"),
                        " need ",
                        cursor()
                    ]
                );
            }
            return Ok(());
        }
        let starts_anew =
            self.reset_cursor && self.mode == Some(Mode::Overwrite) && self.within.is_empty();
        if self.removes_missing_rows() && !starts_anew {
            let mode = option("mode").set_to(self.mode.unwrap_or_default());
            fail!(
                Usage,
                [
                    cursor(),
                    " with ",
                    mode,
                    " would drop the rows that it does not read; use append, upsert, or history with ",
                    option("partial")
                ]
            );
        }
        if self.transaction_rows.is_some() {
            fail!(
                Usage,
                [
                    "a checkpoint commits with all the rows; leave out ",
                    option("transaction_rows")
                ]
            );
        }
        if let Some(lag) = &self.cursor_lag {
            lag.parse::<Period>()
                .map_err(|cause| cause.within(option("cursor_lag")))?;
            if !self.merges_rereads() {
                fail!(
                    Usage,
                    [
                        option("cursor_lag"),
                        " reads rows again, so it needs a key; pass ",
                        option("mode").set_to(Mode::Upsert),
                        " with ",
                        option("on")
                    ]
                );
            }
        }
        Ok(())
    }

    fn check_files(&self) -> Result<()> {
        if self.min_age.is_some() && self.removes_missing_rows() {
            let mode = option("mode").set_to(self.mode.unwrap_or_default());
            fail!(
                Usage,
                [
                    option("min_age"),
                    " with ",
                    mode,
                    " would drop the rows of the files that it passes over"
                ]
            );
        }
        if self.on_changed != Some(OnChanged::Replace) {
            return Ok(());
        }
        let replace = option("on_changed").set_to("replace");
        if self.source_column.is_none() {
            fail!(
                Usage,
                [
                    replace,
                    " finds a file's rows by ",
                    option("source_column").set_to("NAME"),
                    "; pass that too"
                ]
            );
        }
        if self.transaction_rows.is_some() {
            fail!(
                Usage,
                [
                    replace,
                    " exchanges rows in one commit; leave out ",
                    option("transaction_rows")
                ]
            );
        }
        Ok(())
    }

    fn check_once(&self) -> Result<()> {
        if self.once && self.removes_missing_rows() {
            let mode = option("mode").set_to(self.mode.unwrap_or_default());
            fail!(
                Usage,
                [
                    option("once"),
                    " with ",
                    mode,
                    " would drop the rows of the files that it skips; use append or upsert"
                ]
            );
        }
        if self.on_changed.is_some() && !self.once {
            fail!(
                Usage,
                [
                    option("on_changed"),
                    " is about files that ",
                    option("once"),
                    " has loaded; pass ",
                    option("once"),
                    " too"
                ]
            );
        }
        Ok(())
    }
}
