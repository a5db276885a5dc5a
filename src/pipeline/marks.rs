//! The marks that an import leaves in a table's record of contents. They are a stored format.

use crate::{
    schema::TableName,
    source::Input,
    store::loaded::{FilePlace, LoadedFile},
};

fn hashed(kind: &str, text: String) -> String {
    format!("{kind}:{}", blake3::hash(text.as_bytes()))
}

/// A server's tag is sure only beside its address.
pub(super) fn of_tag(input: &Input, tag: &str) -> String {
    hashed("object", format!("{tag} {}", input.name))
}

/// The mark by which an object with this tag is known as the loaded file, without fetching it.
pub(super) fn of_tagged_file(input: &Input, file: LoadedFile) -> Option<String> {
    Some(of_tag(
        input,
        &format!("{} {}", input.object_tag()?, file.digest),
    ))
}

/// The marks of an input's content that cost no pass. With `by_name`, they hold only for a file of
/// this name.
pub(super) fn of_content(input: &Input, by_name: bool) -> Vec<String> {
    let of_hash = |hash: String| {
        if by_name {
            hashed("named", format!("{hash} {}", input.name))
        } else {
            input.with_partitions(&hash)
        }
    };
    input
        .object_tag()
        .map(|tag| of_tag(input, &tag))
        .into_iter()
        .chain(input.known_hash().map(of_hash))
        .collect()
}

pub(super) fn place_of(input: &Input) -> Option<FilePlace> {
    input.full_address().as_deref().map(FilePlace::of)
}

/// The marks that say what is at the input's place now.
pub(super) fn of_file(input: &Input) -> Vec<String> {
    let Some((place, content)) =
        place_of(input).zip(input.known_hash().or_else(|| input.object_tag()))
    else {
        return Vec::new();
    };
    let file = LoadedFile::new(input.size, &content);
    [file.mark(&place)]
        .into_iter()
        .chain(of_tagged_file(input, file))
        .collect()
}

/// The mark of a file whose rows have this name of it in their source column.
pub(super) fn of_file_name(input: &Input) -> Option<String> {
    Some(hashed(
        "source",
        format!("{} {}", place_of(input)?.prefix(), input.name),
    ))
}

/// The mark of a table that holds a list of the parent's records.
pub(super) fn of_child(parent: &TableName) -> String {
    hashed("child", parent.name.clone())
}

pub(super) fn of_convention(column: &str, convention: &str) -> String {
    hashed("convention", format!("{convention} {column}"))
}
