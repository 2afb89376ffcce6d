//! RocksDB, set up as its tuning guide advises for point reads, with optimistic transactions.

use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result};
use rocksdb::{
    BlockBasedOptions, BottommostLevelCompaction, Cache, CompactOptions, DBCompressionType,
};
use rocksdb::{
    DataBlockIndexType, ErrorKind, OptimisticTransactionDB, OptimisticTransactionOptions,
};
use rocksdb::{IngestExternalFileOptions, SstFileWriter};
use rocksdb::{Options, ReadOptions, WriteBatchWithTransaction, WriteOptions};

use super::key_value::{Batch, Key, KeyValue, end_of, incremented};
use super::{Engine, Setup};
use crate::data::Shape;

struct RocksDb {
    db: OptimisticTransactionDB,
    options: Options,
    write: WriteOptions,
    transaction: OptimisticTransactionOptions,
}

pub(super) fn open(folder: &Path, setup: Setup) -> Result<Box<dyn Engine>> {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_hyper_clock_cache(setup.cache_bytes, 0));
    table.set_bloom_filter(10.0, false);
    table.set_data_block_index_type(DataBlockIndexType::BinaryAndHash);

    let mut options = Options::default();
    options.create_if_missing(true);
    options.increase_parallelism(std::thread::available_parallelism()?.get() as i32);
    options.set_block_based_table_factory(&table);
    options.set_memtable_whole_key_filtering(true);
    options.set_memtable_prefix_bloom_ratio(0.02);
    options.set_bytes_per_sync(1 << 20);
    options.set_compression_type(match setup.compressed {
        true => DBCompressionType::Zstd,
        false => DBCompressionType::None,
    });
    if setup.shape == Shape::Large {
        options.set_enable_blob_files(true);
        options.set_enable_blob_gc(true);
        options.set_blob_cache(&Cache::new_hyper_clock_cache(setup.cache_bytes, 0));
    }
    let mut write = WriteOptions::default();
    write.set_sync(setup.synced);
    let db = OptimisticTransactionDB::open(&options, folder)?;
    Ok(RocksDb { db, options, write, transaction: Default::default() }.holding(setup.shape))
}

impl KeyValue for RocksDb {
    fn commit(&self, orders: Batch<'_>) -> Result<()> {
        let mut batch = WriteBatchWithTransaction::<true>::default();
        orders.put_each(|key, value| {
            batch.put(key, value);
            Ok(())
        })?;
        Ok(self.db.write_opt(batch, &self.write)?)
    }

    fn bulk_load(&self, orders: Batch<'_>) -> Result<bool> {
        let (path, mut writer) =
            (self.db.path().join("bulk.tmp"), SstFileWriter::create(&self.options));
        writer.open(&path)?;
        orders.put_each(|key, value| Ok(writer.put(key, value)?))?;
        writer.finish()?;
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        Ok(self.db.ingest_external_file_opts(&options, vec![path]).map(|()| true)?)
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        Ok(self.db.delete_opt(key, &self.write)?)
    }

    fn increment(&self, keys: impl Iterator<Item = Key> + Clone) -> Result<()> {
        loop {
            let tx = self.db.transaction_opt(&self.write, &self.transaction);
            for key in keys.clone() {
                let value =
                    tx.get_pinned_for_update(&*key, true)?.context("an order is missing")?;
                tx.put(&*key, incremented(&value))?;
            }
            match tx.commit() {
                Err(lost) if matches!(lost.kind(), ErrorKind::Busy | ErrorKind::TryAgain) => {}
                outcome => return Ok(outcome?),
            }
        }
    }

    fn get<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        thread_local!(static OPTIONS: ReadOptions = ReadOptions::default());
        Ok(OPTIONS.with(|options| self.db.get_pinned_opt(key, options))?.map(|value| read(&value)))
    }

    fn scan(&self, prefix: &[u8], mut visit: impl FnMut(&[u8]) -> ControlFlow<()>) -> Result<()> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(end_of(prefix));
        let mut cursor = self.db.raw_iterator_opt(options);
        cursor.seek(prefix);
        while cursor.value().is_some_and(|value| visit(value).is_continue()) {
            cursor.next();
        }
        Ok(cursor.status()?)
    }

    fn settle(&self) -> Result<()> {
        self.db.flush()?;
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        self.db.compact_range_opt(None::<&[u8]>, None::<&[u8]>, &options);
        Ok(())
    }
}
