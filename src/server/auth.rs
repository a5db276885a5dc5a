//! Who is calling: the configured tokens, and what a request's headers say about its caller.

use std::{net::IpAddr, num::NonZeroU32, path::PathBuf, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use http::HeaderMap;
use indexmap::IndexMap;
use serde::Deserialize;
use subtle::{ConditionallySelectable, ConstantTimeEq};

use super::{
    caller::{Caller, Right},
    limits::{LimitSettings, TokenLimits},
    wire::{FLAG_SPELLING, SPELLING_HEADER},
};
use crate::{
    error::{Result, error, fail},
    ledger::Trace,
    phrase::Spelling,
    service::Requester,
    spec::{
        NAMED_STORE, TableScope, address,
        keys::{self, checked_keys},
    },
};

const SHORTEST_SECRET: usize = 16;

#[derive(Clone, Default, Deserialize)]
#[serde(remote = "Self", default)]
pub(super) struct TokenSettings {
    #[serde(deserialize_with = "keys::text")]
    secret: Option<String>,
    pub secret_file: Option<PathBuf>,
    stores: Option<Vec<String>>,
    tables: TableScope,
    allow: Option<Vec<Right>>,
    sources: Option<Vec<String>>,
    rate: Option<NonZeroU32>,
    concurrency: Option<NonZeroU32>,
}

checked_keys!(TokenSettings);

impl TokenSettings {
    /// Whether nothing narrows the token, as for an operator's.
    pub fn is_unlimited(&self) -> bool {
        let has_both_rights = self
            .allow
            .as_ref()
            .is_none_or(|rights| rights.contains(&Right::Read) && rights.contains(&Right::Write));
        self.stores.is_none()
            && self.tables.is_everything()
            && has_both_rights
            && self.sources.is_none()
    }

    /// The folders and addresses among the token's sources.
    pub fn prefixes(&self) -> Vec<String> {
        let sources = self.sources.iter().flatten();
        sources
            .filter(|source| !source.starts_with(NAMED_STORE))
            .cloned()
            .collect()
    }

    fn source_stores(&self) -> Option<Vec<String>> {
        let sources = self.sources.as_ref()?.iter();
        let stores = sources.filter_map(|source| source.strip_prefix(NAMED_STORE));
        Some(stores.map(String::from).collect())
    }

    /// `stores` are all that the configuration has.
    fn caller(&self, name: &str, stores: &[&str]) -> Result<Caller> {
        let source_stores = self.source_stores();
        for store in self.stores.iter().chain(&source_stores).flatten() {
            if !stores.contains(&store.as_str()) {
                fail!(
                    Usage,
                    "token {name:?} names the store {:?}, which the configuration does not have",
                    address::masked(store)
                );
            }
        }
        if self.allow.as_ref().is_some_and(Vec::is_empty) {
            fail!(
                Usage,
                "token {name:?} allows nothing; give it read, write or append, or remove it"
            );
        }
        let requester = Requester {
            name: Some(name.to_owned()),
            tables: self.tables.clone(),
            ..Requester::default()
        };
        Ok(Caller {
            requester,
            stores: self.stores.clone(),
            rights: self.allow.clone(),
            source_stores,
            is_limited: !self.is_unlimited(),
            ..Caller::default()
        })
    }

    /// This blocks, if the secret is in a file.
    fn secret(&self, name: &str) -> Result<String> {
        match (&self.secret, &self.secret_file) {
            (Some(_), Some(_)) => fail!(
                Usage,
                "token {name:?} has both secret and secret_file; keep one"
            ),
            (_, Some(path)) => std::fs::read_to_string(path).map_err(|cause| {
                error!(
                    Usage,
                    "token {name:?}: cannot read {}: {cause}",
                    path.display()
                )
            }),
            (secret, None) => Ok(secret.clone().unwrap_or_default()),
        }
    }
}

/// Only the hash of a secret is kept. Hashes are all of one length, and so compare in equal time.
struct KnownToken {
    hash: blake3::Hash,
    caller: Caller,
    limits: Arc<TokenLimits>,
}

pub(super) struct Tokens(Vec<KnownToken>);

impl Tokens {
    /// A token that `former` has with the same limits goes on counting against them. This blocks.
    pub fn new<'a>(
        tokens: &IndexMap<String, TokenSettings>,
        stores: impl Iterator<Item = &'a str>,
        former: Option<&Self>,
    ) -> Result<Self> {
        let stores: Vec<&str> = stores.collect();
        let mut known: Vec<KnownToken> = Vec::new();
        for (name, token) in tokens {
            let secret = token.secret(name)?;
            let secret = secret.trim();
            let hash = blake3::hash(secret.as_bytes());
            if secret.len() < SHORTEST_SECRET
                || !secret.bytes().all(|byte| byte.is_ascii_graphic())
                || known.iter().any(|other| other.hash == hash)
            {
                fail!(
                    Usage,
                    "token {name:?} needs a secret of its own, of at least {SHORTEST_SECRET} \
                     visible ASCII characters"
                );
            }
            let mut caller = token.caller(name, &stores)?;
            caller.requester.has_rivals = tokens.len() > 1;
            caller.secret_hash = Some(hash);
            let settings = LimitSettings {
                rate: token.rate,
                concurrency: token.concurrency,
            };
            let is_same = |other: &&KnownToken| {
                other.caller.requester.name.as_ref() == Some(name)
                    && other.limits.settings == settings
            };
            let limits = match former.and_then(|former| former.0.iter().find(is_same)) {
                Some(former) => former.limits.clone(),
                None => Arc::new(TokenLimits::new(settings)),
            };
            known.push(KnownToken {
                hash,
                caller,
                limits,
            });
        }
        Ok(Self(known))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Compares with every token, so that the time taken tells nothing.
    fn find(&self, given: blake3::Hash) -> Option<&KnownToken> {
        let mut found = u64::MAX;
        for (position, token) in (0..).zip(self.0.iter()) {
            found.conditional_assign(&position, token.hash.as_bytes().ct_eq(given.as_bytes()));
        }
        self.0.get(usize::try_from(found).ok()?)
    }

    /// What a caller who was let in earlier may do now. None if its token has been withdrawn.
    pub fn current<'a>(&'a self, caller: &'a Caller) -> Option<&'a Caller> {
        if self.is_empty() {
            return Some(caller);
        }
        Some(&self.find(caller.secret_hash?)?.caller)
    }

    /// None if the token is missing or wrong, and an error if it is past its limits.
    pub fn caller(&self, headers: &HeaderMap, address: Option<IpAddr>) -> Result<Option<Caller>> {
        let mut caller = Caller::default();
        if !self.is_empty() {
            let given = secret(headers).map(|secret| blake3::hash(secret.as_bytes()));
            let Some(token) = given.and_then(|given| self.find(given)) else {
                return Ok(None);
            };
            caller = Caller {
                _permit: token.limits.admit(token.caller.requester.name.as_deref())?,
                ..token.caller.clone()
            };
        }
        caller.requester.address = address;
        caller.requester.trace = header(headers, "traceparent").and_then(trace);
        caller.requester.spelling = match header(headers, SPELLING_HEADER) {
            Some(FLAG_SPELLING) => Spelling::Flags,
            _ => Spelling::Keys,
        };
        Ok(Some(caller))
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// A bearer token, or the password with which a client shakes hands.
pub(super) fn secret(headers: &HeaderMap) -> Option<String> {
    let (scheme, value) = header(headers, "authorization")?.split_once(' ')?;
    let value = value.trim();
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(value.to_owned());
    }
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let pair = BASE64_STANDARD_NO_PAD
        .decode(value.trim_end_matches('='))
        .ok()?;
    let pair = String::from_utf8(pair).ok()?;
    let (_user, password) = pair.split_once(':')?;
    Some(password.to_owned())
}

/// A header that is not valid is ignored, as W3C Trace Context asks.
fn trace(header: &str) -> Option<Trace> {
    let is_hex = |text: &str, digits| {
        text.len() == digits
            && text
                .bytes()
                .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_id = |text: &str, digits| is_hex(text, digits) && text.bytes().any(|byte| byte != b'0');
    let fields: Vec<&str> = header.split('-').collect();
    let [version, trace_id, parent_id, flags, ..] = fields[..] else {
        return None;
    };
    let is_valid = is_hex(version, 2)
        && version != "ff"
        && is_id(trace_id, 32)
        && is_id(parent_id, 16)
        && is_hex(flags, 2);
    is_valid.then(|| Trace {
        trace_id: trace_id.to_owned(),
        parent_id: parent_id.to_owned(),
        is_unsampled: u8::from_str_radix(flags, 16).is_ok_and(|flags| flags & 1 == 0),
    })
}
