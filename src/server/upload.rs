//! An upload: files as a stream of bytes, which are read once the client has committed.

use std::sync::Arc;

use async_trait::async_trait;

use super::{
    caller::Caller,
    messages::{Announced, Messages},
    proto::{UploadFile, UploadRequest, upload_request::Message},
    received::ReceivedBytes,
    state::ServerState,
    wire,
};
use crate::{
    engine::EntryRows,
    error::{Result, fail},
    ledger::{JobKind, JobRecord},
    pipeline::RowSource,
    service::Feed,
    source::{Input, Uploaded},
    spec::Format,
};

const MAX_FILES: usize = 20_000;
const MAX_NAME_BYTES: usize = 1024;

pub(super) async fn import(
    state: &Arc<ServerState>,
    caller: &Caller,
    mut messages: Messages<UploadRequest>,
) -> Result<JobRecord> {
    let first = messages.next().await?.and_then(|request| request.message);
    let Some(Message::Start(start)) = first else {
        fail!(Usage, "an upload's first message must be its start")
    };
    let options = wire::options(start.spec.unwrap_or_default())?;
    let import = state.authorize(caller, options).await?;
    let feed = Box::new(UploadFeed {
        messages,
        format: import.spec.format,
        files: Vec::new(),
        bytes: ReceivedBytes::default(),
        is_committed: false,
    });
    let replica = &state.replica;
    let requester = &caller.requester;
    if start.plan {
        return replica.plan_push(requester, import, feed).await;
    }
    let record = replica.record_of_push(requester, &import, JobKind::Upload);
    let report = replica
        .push(requester, import, JobKind::Upload, record.id, feed)
        .await?;
    Ok(record.ended_with(report))
}

struct UploadFeed {
    messages: Messages<UploadRequest>,
    /// As the options give it.
    format: Option<Format>,
    files: Vec<Uploaded>,
    bytes: ReceivedBytes,
    is_committed: bool,
}

impl UploadFeed {
    fn add_file(&mut self, UploadFile { name, stem }: UploadFile) -> Result<()> {
        if self.files.len() == MAX_FILES || name.len().max(stem.len()) > MAX_NAME_BYTES {
            fail!(
                Limit,
                "an upload has at most {MAX_FILES} files, with names of at most {MAX_NAME_BYTES} bytes"
            );
        }
        self.files.push(Uploaded {
            name: if name.is_empty() {
                "upload".to_owned()
            } else {
                name
            },
            stem: Some(stem).filter(|stem| !stem.is_empty()),
            start: self.bytes.size(),
        });
        Ok(())
    }
}

#[async_trait]
impl Feed for UploadFeed {
    async fn announce(&mut self) -> Result<Option<usize>> {
        if self.is_committed {
            return Ok(None);
        }
        match self.messages.announce().await? {
            Announced::Small(message) => Ok(Some(prost::Message::encoded_len(message))),
            Announced::Large(bytes) => Ok(Some(bytes)),
            Announced::End => fail!(
                Usage,
                "the upload ended without a commit message, so nothing was stored"
            ),
        }
    }

    async fn take(&mut self) -> Result<()> {
        let has_file = !self.files.is_empty();
        match self
            .messages
            .next()
            .await?
            .and_then(|request| request.message)
        {
            Some(Message::File(file)) => self.add_file(file)?,
            Some(Message::Data(bytes)) if has_file => self.bytes.add(bytes.into()).await?,
            Some(Message::Commit(_)) if has_file => self.is_committed = true,
            _ => fail!(
                Usage,
                "after its start, an upload is a file's name and its data for each file, and then \
                 a commit"
            ),
        }
        Ok(())
    }

    async fn spill(&mut self) -> Result<()> {
        self.bytes.spill().await
    }

    /// Only for one file whose name says nothing but its format.
    fn small_rows(&mut self) -> Option<RowSource> {
        let [Uploaded { name, .. }] = self.files.as_slice() else {
            return None;
        };
        let (_, suffix) = name.rsplit_once('.').filter(|_| !name.contains('='))?;
        let format = Format::of_suffix(suffix)
            .filter(|format| self.format.is_none_or(|given| given == *format))?;
        let input = Input::in_memory(name, self.bytes.in_memory()?, format);
        Some(RowSource::Inputs(vec![Arc::new(input)]))
    }

    fn name(&self) -> &str {
        self.files.first().map_or("upload", |file| &file.name)
    }

    async fn finish(&mut self) -> Result<EntryRows> {
        let spool = std::mem::take(&mut self.bytes).into_spool().await?;
        Ok(EntryRows::Uploaded(spool, std::mem::take(&mut self.files)))
    }
}
