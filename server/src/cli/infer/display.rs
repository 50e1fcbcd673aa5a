//! An inference response as text for a person.

use std::ops::Range;

use crate::api::v2::json_response;
use crate::cli::output::{indented, table};
use crate::inference::{Error, Input, RequestedOutput};
use crate::tensor::json::Reader;
use crate::tensor::{DataType, Tensor, with_number};

const MAX_ROWS: usize = 20;
const MAX_COLUMNS: usize = 12;

pub fn answer(json: &[u8], requested: &[RequestedOutput]) -> Result<Vec<String>, Error> {
    let mut lines = vec![title(json)?];
    for Input { name, tensor } in json_response::read(json)?.outputs {
        let classified = tensor.datatype() == DataType::Bytes
            && requested.iter().any(|output| output.name == name && output.classes.is_some());
        let (heading, rows) = match classified {
            true => (name, classes(&tensor)),
            false => (format!("{name}  {} {:?}", tensor.datatype(), tensor.shape()), values(&tensor)),
        };
        lines.extend([String::new(), heading]);
        lines.extend(indented(table(rows)));
        if row_count(&tensor) > MAX_ROWS || (!classified && row_length(&tensor) > MAX_COLUMNS) {
            lines.push("  (cut short; --json prints all of it)".into());
        }
    }
    Ok(lines)
}

fn title(json: &[u8]) -> Result<String, Error> {
    let (mut model, mut version) = Default::default();
    Reader::new(json).object(|key, reader| match key {
        "model_name" => reader.string().map(|text| model = text),
        "model_version" => reader.string().map(|text| version = text),
        _ => reader.defer().map(drop),
    })?;
    Ok(format!("{model} version {version}"))
}

fn values(tensor: &Tensor) -> Vec<Vec<String>> {
    let row = |range: Range<usize>| {
        let cut = (range.len() > MAX_COLUMNS).then(|| "...".to_owned());
        range.take(MAX_COLUMNS).map(|index| element(tensor, index)).chain(cut).collect()
    };
    rows(tensor).map(row).collect()
}

/// Each element is `score:index`, then `:label` if the class has one.
fn classes(tensor: &Tensor) -> Vec<Vec<String>> {
    let shown = rows(tensor).last().map_or(0, |row| row.end);
    let class = |(index, class): (usize, &[u8])| {
        let row = (index / row_length(tensor)).to_string();
        std::iter::once(row)
            .chain(String::from_utf8_lossy(class).splitn(3, ':').map(String::from))
            .collect::<Vec<_>>()
    };
    let mut lines = vec![["ROW", "SCORE", "INDEX", "LABEL"].map(String::from).to_vec()];
    lines.extend(tensor.strings().take(shown).enumerate().map(class));
    let columns = lines[1..].iter().map(Vec::len).max().unwrap_or(0);
    lines[0].truncate(columns);
    let hidden = usize::from(row_count(tensor) == 1);
    lines.into_iter().map(|line| line.into_iter().skip(hidden).collect()).collect()
}

fn element(tensor: &Tensor, index: usize) -> String {
    with_number!(tensor.datatype(),
        T => format!("{:?}", tensor.values::<T>()[index]),
        Bool => (tensor.data()[index] != 0).to_string(),
        Bytes => format!("{:?}", String::from_utf8_lossy(tensor.strings().nth(index).unwrap_or_default())),
    )
}

/// The elements of each row that is shown. Rows run along the last dimension.
fn rows(tensor: &Tensor) -> impl Iterator<Item = Range<usize>> {
    let length = row_length(tensor);
    (0..row_count(tensor).min(MAX_ROWS)).map(move |row| row * length..(row + 1) * length)
}

fn row_length(tensor: &Tensor) -> usize {
    tensor.shape().last().map_or(1, |&size| size.max(1) as usize)
}

fn row_count(tensor: &Tensor) -> usize {
    tensor.len() / row_length(tensor)
}
