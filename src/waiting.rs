//! Waits for a lock or a silent server: each says what it waits for within seconds, and has a
//! limit.

use std::{
    io::Write,
    sync::{Arc, LazyLock, Mutex, PoisonError, Weak},
    time::{Duration, Instant},
};

use crate::error::{Error, ErrorKind, Result};

/// A shorter wait than this gets no notice.
const QUIET_TIME: Duration = Duration::from_secs(3);
const LIMIT: Duration = Duration::from_secs(60);
/// For what ends by itself, such as another import, and may rightly take long.
const LONG_LIMIT: Duration = Duration::from_secs(3600);
/// A transfer from a source may take any time in all, but not stay silent for longer than this.
const SOURCE_LIMIT: Duration = Duration::from_secs(120);
const LIMIT_VARIABLE: &str = "WEIRGATE_WAIT_LIMIT";

/// The user's limit, which takes the place of all the limits above.
static CHOSEN_LIMIT: LazyLock<Option<Duration>> = LazyLock::new(|| {
    let text = std::env::var(LIMIT_VARIABLE)
        .ok()
        .filter(|text| !text.is_empty())?;
    let limit = humantime::parse_duration(&text).ok();
    if limit.is_none() {
        say(&format!(
            "{LIMIT_VARIABLE} is not a time such as 10m, so it is not used"
        ));
    }
    limit
});

tokio::task_local! {
    static WATCH: WaitWatch;
}

/// Shows what one job's tasks are waiting for.
#[derive(Clone, Default)]
pub(crate) struct WaitWatch(Arc<Mutex<Option<Weak<str>>>>);

impl WaitWatch {
    /// The latest of the long waits, while it lasts.
    pub fn current(&self) -> Option<Arc<str>> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .as_ref()?
            .upgrade()
    }

    pub fn over<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        WATCH.scope(self.clone(), work)
    }
}

/// Keeps the calling task's watch over work that moves to a task of its own.
pub(crate) fn inherit<F: Future>(work: F) -> impl Future<Output = F::Output> {
    WATCH
        .try_with(WaitWatch::clone)
        .unwrap_or_default()
        .over(work)
}

/// Shows a wait to the task's watch, until the result is dropped.
pub(crate) fn show(what: &str) -> Arc<str> {
    let shown = Arc::from(what);
    let note = |watch: &WaitWatch| {
        *watch.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::downgrade(&shown));
    };
    WATCH.try_with(note).ok();
    shown
}

/// What is waited for. Its text completes "waiting for ...", and must hold no secret.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Awaited {
    what: String,
    kind: ErrorKind,
    limit: Duration,
}

impl Awaited {
    /// A lock that someone else holds.
    pub fn lock(what: impl Into<String>) -> Self {
        Self {
            what: what.into(),
            kind: ErrorKind::Conflict,
            limit: CHOSEN_LIMIT.unwrap_or(LIMIT),
        }
    }

    /// A server's answer.
    pub fn answer(what: impl Into<String>) -> Self {
        Self {
            kind: ErrorKind::StoreUnavailable,
            ..Self::lock(what)
        }
    }

    /// One answer of a source's server, or one piece of an answer's body.
    pub fn source(shown: &str) -> Self {
        Self {
            what: format!("{shown} to answer"),
            kind: ErrorKind::SourceUnavailable,
            limit: CHOSEN_LIMIT.unwrap_or(SOURCE_LIMIT),
        }
    }

    /// For what may rightly take long: another import, or a statement that may be at work.
    pub fn patiently(self) -> Self {
        Self {
            limit: CHOSEN_LIMIT.unwrap_or(LONG_LIMIT),
            ..self
        }
    }

    /// Awaits `work`, and drops it at the limit.
    pub async fn bound<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.outcome(work).await?
    }

    /// Like `bound`, for work with errors of its own.
    pub async fn outcome<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::time::timeout(self.limit, self.announce(work))
            .await
            .map_err(|_| self.given_up())
    }

    /// Awaits `work` that has a limit of its own.
    pub async fn announce<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        if let Ok(outcome) = tokio::time::timeout(QUIET_TIME, &mut work).await {
            return outcome;
        }
        let _shown = self.say();
        work.await
    }

    fn say(&self) -> Arc<str> {
        say(&format!("waiting for {}", self.what));
        show(&self.what)
    }

    fn given_up(&self) -> Error {
        let what = &self.what;
        let limit = humantime::format_duration(self.limit);
        Error::new(
            self.kind,
            format!(
                "gave up after {limit} of waiting for {what}; try again later, or raise {LIMIT_VARIABLE}"
            ),
        )
    }
}

/// One wait, for a caller that polls or blocks.
pub(crate) struct Wait {
    began: Instant,
    said: Option<Awaited>,
    shown: Option<Arc<str>>,
}

impl Wait {
    pub fn begin() -> Self {
        Self {
            began: Instant::now(),
            said: None,
            shown: None,
        }
    }

    /// Notes what is still awaited, and fails once its limit has passed.
    pub fn go_on(&mut self, awaited: &Awaited) -> Result<()> {
        let waited = self.began.elapsed();
        if waited >= QUIET_TIME && self.said.as_ref() != Some(awaited) {
            self.shown = Some(awaited.say());
            self.said = Some(awaited.clone());
        }
        if waited < awaited.limit {
            Ok(())
        } else {
            Err(awaited.given_up())
        }
    }
}

struct LastRemark {
    text: String,
    at: Instant,
}

/// Writes a remark to the log if there is one, else to standard error.
fn say(remark: &str) {
    // Requests that wait side by side make the same remark, which is written only once.
    static LAST: Mutex<Option<LastRemark>> = Mutex::new(None);
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(last) = &*last
        && last.text == remark
        && last.at.elapsed() < LIMIT
    {
        return;
    }
    *last = Some(LastRemark {
        text: remark.to_owned(),
        at: Instant::now(),
    });
    if tracing::enabled!(tracing::Level::WARN) {
        tracing::warn!("{remark}");
    } else {
        let line = remark.replace(char::is_control, " ");
        writeln!(std::io::stderr(), "notice: {line}").ok();
    }
}
