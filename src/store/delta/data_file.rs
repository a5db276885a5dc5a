//! A Parquet file of a table, as the `parquet` crate's asynchronous reader takes it.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use object_store::{ObjectStore, ObjectStoreExt, path::Path};
use parquet::{
    arrow::{
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions},
        async_reader::AsyncFileReader,
    },
    errors::ParquetError,
    file::metadata::{ParquetMetaData, ParquetMetaDataReader},
};

use crate::{format::parquet::legacy_times::with_int96_as, schema::LogicalType};

pub(super) struct DataFile {
    pub objects: Arc<dyn ObjectStore>,
    pub path: Path,
    pub size: u64,
}

impl DataFile {
    /// The footer. It gives INT96 as the instants that they are in Delta: as nanoseconds, years
    /// outside 1677 to 2262 would wrap around.
    pub async fn footer(&mut self) -> Result<ArrowReaderMetadata, ParquetError> {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let usual = ArrowReaderMetadata::load_async(self, options).await?;
        let schema = with_int96_as(usual.schema(), usual.parquet_schema(), |_, _| {
            LogicalType::Timestamptz.arrow_type()
        });
        let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
        ArrowReaderMetadata::try_new(usual.metadata().clone(), options)
    }
}

impl AsyncFileReader for DataFile {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        async {
            self.objects
                .get_range(&self.path, range)
                .await
                .map_err(|cause| ParquetError::External(cause.into()))
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        let size = self.size;
        async move {
            ParquetMetaDataReader::new()
                .load_and_finish(self, size)
                .await
                .map(Arc::new)
        }
        .boxed()
    }
}
