//! Counting the requests that are turned away, by cause and by caller.

use crate::error::{Error, error};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RefusalCause {
    QueueFull,
    QueueTimeout,
    Rate,
    Concurrency,
    Unauthenticated,
    Denied,
    TooLarge,
    Stopping,
}

impl RefusalCause {
    pub const ALL: [Self; 8] = [
        Self::QueueFull,
        Self::QueueTimeout,
        Self::Rate,
        Self::Concurrency,
        Self::Unauthenticated,
        Self::Denied,
        Self::TooLarge,
        Self::Stopping,
    ];

    fn label(self) -> &'static str {
        match self {
            Self::QueueFull => "queue_full",
            Self::QueueTimeout => "queue_timeout",
            Self::Rate => "rate",
            Self::Concurrency => "concurrency",
            Self::Unauthenticated => "unauthenticated",
            Self::Denied => "denied",
            Self::TooLarge => "too_large",
            Self::Stopping => "stopping",
        }
    }

    /// `caller` is a token's name, so the configuration bounds the series.
    pub fn counter(self, caller: Option<&str>) -> metrics::Counter {
        let caller = caller.unwrap_or_default().to_owned();
        metrics::counter!("weirgate_refusals_total", "cause" => self.label(), "caller" => caller)
    }

    pub fn count(self, caller: Option<&str>) {
        self.counter(caller).increment(1);
    }

    /// Counts a refusal for want of room, and gives its error.
    pub fn busy(self, caller: Option<&str>) -> Error {
        self.count(caller);
        metrics::counter!("weirgate_refused_total").increment(1);
        let why = match self {
            Self::QueueFull => "too many imports are waiting for this store",
            Self::Rate => "this token has made more requests than its `rate` allows",
            Self::Concurrency => "this token has as many calls open as its `concurrency` allows",
            _ => "no place came free in time",
        };
        error!(Busy, "{why}; nothing was stored, so try again later")
    }
}
