//! A token's limits on its rate and its concurrency. Each replica counts by itself.

use std::{num::NonZeroU32, sync::Arc};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{error::Result, service::RefusalCause};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct LimitSettings {
    /// Calls a second. A caller who has been quiet may make as many at once.
    pub rate: Option<NonZeroU32>,
    pub concurrency: Option<NonZeroU32>,
}

pub(super) struct TokenLimits {
    pub settings: LimitSettings,
    rate: Option<DefaultDirectRateLimiter>,
    calls: Option<Arc<Semaphore>>,
}

/// Counts as one open call until its last clone is dropped.
pub(super) type CallPermit = Option<Arc<OwnedSemaphorePermit>>;

impl TokenLimits {
    pub fn new(settings: LimitSettings) -> Self {
        let calls = |most: NonZeroU32| Arc::new(Semaphore::new(most.get() as usize));
        Self {
            settings,
            rate: settings
                .rate
                .map(|rate| RateLimiter::direct(Quota::per_second(rate))),
            calls: settings.concurrency.map(calls),
        }
    }

    pub fn admit(&self, token: Option<&str>) -> Result<CallPermit> {
        let permit = self
            .calls
            .clone()
            .map(Semaphore::try_acquire_owned)
            .transpose();
        let permit = permit.map_err(|_| RefusalCause::Concurrency.busy(token))?;
        if self.rate.as_ref().is_some_and(|rate| rate.check().is_err()) {
            return Err(RefusalCause::Rate.busy(token));
        }
        Ok(permit.map(Arc::new))
    }
}
