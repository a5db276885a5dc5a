//! Bytes from another process, which count only if that process is known to have finished.

use std::{
    io::{self, ErrorKind, Read},
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use super::{Input, Spool, failure::unreadable};
use crate::{
    error::{Error, Result, error, fail},
    phrase::{Spelling, option, phrase},
    spec::{CommitOn, Format, ImportSpec},
};

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The input's name, in place of the command, which may hold a secret. Receipts store this name,
/// so it has one spelling.
pub(super) fn output_name() -> String {
    phrase!["the output of ", option("exec")].spelt(Spelling::Flags)
}

/// All that the command prints, once it has ended with status 0.
pub(super) fn output_of(
    command: &str,
    folder: Option<&Path>,
    stop: &CancellationToken,
) -> Result<Spool> {
    let failed = |cause| unreadable(&output_name(), &cause);
    let mut child = start(command, folder).map_err(|cause| {
        error!(
            SourceUnavailable,
            [option("exec"), ": cannot start a shell: {cause}"]
        )
    })?;
    let Some(output) = child.stdout.take() else {
        return Err(Error::internal("the command has no output"));
    };
    // A read of the pipe cannot be interrupted, so it has a thread of its own.
    let reader_stop = stop.clone();
    let reading = std::thread::spawn(move || Spool::of(output, &reader_stop, failed));
    let status = loop {
        if stop.is_cancelled() {
            if child.kill().is_ok() {
                child.wait().ok();
            }
            return Err(Error::cancelled());
        }
        match child.try_wait().map_err(failed)? {
            Some(status) if reading.is_finished() => break status,
            _ => std::thread::sleep(POLL_INTERVAL),
        }
    };
    let spool = reading
        .join()
        .map_err(|payload| Error::panicked(&*payload))??;
    if !status.success() {
        fail!(
            SourceUnavailable,
            [
                "the command of ",
                option("exec"),
                " failed ({status}), so nothing was stored; mend it and run the import again"
            ]
        );
    }
    Ok(spool)
}

/// Without `pipefail`, only the last command of a pipeline would have to succeed. Not every `sh`
/// has that option, so `bash` is tried first.
fn start(command: &str, folder: Option<&Path>) -> io::Result<Child> {
    let start_in = |shell: &str| {
        Command::new(shell)
            .args(["-o", "pipefail", "-c", command])
            .current_dir(folder.unwrap_or(Path::new(".")))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
    };
    match start_in("bash") {
        Err(cause) if cause.kind() == ErrorKind::NotFound => start_in("sh"),
        started => started,
    }
}

/// Whether standard input is anything but a file. Only a file's end is certain.
pub(super) fn stdin_is_pipe() -> bool {
    !Path::new("/dev/stdin").is_file()
}

/// Refuses to replace a table with what may be only the part that a failed producer wrote.
pub(super) fn check_whole(
    input: &Input,
    spec: &ImportSpec,
    stop: &CancellationToken,
) -> Result<()> {
    if input.may_be_cut
        && spec.removes_missing_rows()
        && spec.commit != Some(CommitOn::OnClose)
        && !marks_its_end(input, stop)?
    {
        fail!(
            Usage,
            [
                &input.name,
                " ends alike whether its producer finished or failed, so it may not overwrite a table or remove rows",
                "; run the producer with ",
                option("exec").set_to("COMMAND"),
                ", or pass ",
                option("commit").set_to("on_close")
            ]
        );
    }
    Ok(())
}

fn first_bytes(input: &Input, stop: &CancellationToken) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut head = input.stream(stop, &|_| {})?.take(256);
    head.read_to_end(&mut bytes)
        .map_err(|cause| input.failure(cause))?;
    Ok(bytes)
}

/// Whether the format shows when it is cut short. A compressed stream's own end proves nothing,
/// since the compressor may stand between a failed producer and the pipe.
fn marks_its_end(input: &Input, stop: &CancellationToken) -> Result<bool> {
    Ok(match input.format {
        Format::Parquet | Format::Xlsx | Format::Xls | Format::Ods => true,
        // An Arrow stream may end after any batch, and JSON objects may follow each other.
        Format::Arrow => first_bytes(input, stop)?.starts_with(b"ARROW1"),
        Format::Json => first_bytes(input, stop)?
            .trim_ascii_start()
            .starts_with(b"["),
        Format::Csv | Format::Tsv | Format::Jsonl | Format::Avro => false,
    })
}
