//! Sorts more items than memory holds: full batches go to unnamed temporary files and are merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// This many events take 40 MB. A trace with fewer never touches the disk.
const BATCH_SIZE: usize = 1_000_000;

pub struct Sorter<T> {
    batch: Vec<T>,
    batch_size: usize,
    sorted_files: Vec<BufReader<File>>,
}

impl<T> Default for Sorter<T> {
    fn default() -> Self {
        Self { batch: Vec::new(), batch_size: BATCH_SIZE, sorted_files: Vec::new() }
    }
}

impl<T: Ord + Serialize + DeserializeOwned> Sorter<T> {
    pub fn push(&mut self, item: T) -> anyhow::Result<()> {
        if self.batch.len() == self.batch_size {
            self.spill().with_context(|| {
                let folder = std::env::temp_dir();
                format!("cannot sort it in {}; set TMPDIR to a folder with room", folder.display())
            })?;
        }
        self.batch.push(item);
        Ok(())
    }

    fn spill(&mut self) -> anyhow::Result<()> {
        self.batch.sort_unstable();
        let mut writer = BufWriter::new(tempfile::tempfile()?);
        // postcard flushes a writer after each item, so it gets a buffer.
        let mut encoded = Vec::new();
        for item in self.batch.drain(..) {
            encoded = postcard::to_extend(&item, encoded)?;
            writer.write_all(&encoded)?;
            encoded.clear();
        }
        let mut file = writer.into_inner()?;
        file.rewind()?;
        self.sorted_files.push(BufReader::new(file));
        Ok(())
    }

    pub fn for_each_in_order(mut self, mut visit: impl FnMut(T)) -> anyhow::Result<()> {
        self.batch.sort_unstable();
        let sources = self.sorted_files.len() + 1;
        let mut last_batch = self.batch.into_iter();
        let mut next_of = |source: usize| -> anyhow::Result<_> {
            let item = match self.sorted_files.get_mut(source) {
                Some(file) => read_item(file).context("cannot read back a temporary file")?,
                None => last_batch.next(),
            };
            Ok(item.map(|item| Reverse((item, source))))
        };
        let mut heads = BinaryHeap::new();
        for source in 0..sources {
            heads.extend(next_of(source)?);
        }
        while let Some(Reverse((item, source))) = heads.pop() {
            visit(item);
            heads.extend(next_of(source)?);
        }
        Ok(())
    }
}

fn read_item<T: DeserializeOwned>(file: &mut BufReader<File>) -> anyhow::Result<Option<T>> {
    if file.fill_buf()?.is_empty() {
        return Ok(None);
    }
    Ok(Some(postcard::from_io((file, &mut []))?.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_is_the_same_however_many_files_it_takes() {
        let items: Vec<i64> = (0..1000).map(|n| n * 7919 % 613 - 300).collect();
        let mut expected = items.clone();
        expected.sort_unstable();
        for (batch_size, files) in [(1000, 0), (999, 1), (250, 3), (33, 30)] {
            let mut sorter = Sorter { batch_size, ..Sorter::default() };
            items.iter().for_each(|item| sorter.push(*item).unwrap());
            assert_eq!(sorter.sorted_files.len(), files);
            let mut sorted = Vec::new();
            sorter.for_each_in_order(|item| sorted.push(item)).unwrap();
            assert_eq!(sorted, expected);
        }
    }
}
