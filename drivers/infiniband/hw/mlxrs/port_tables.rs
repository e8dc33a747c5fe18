// SPDX-License-Identifier: GPL-2.0

//! A port's GID and P_Key tables.
//!
//! ib_core reads a whole table, one entry at a time, at each event. Firmware answers with a block
//! of entries, so the last block is kept until the subnet manager changes a table.

use hca::mad::Attribute;
use kernel::prelude::*;
use mlxrs_core::{
    hca::Hca,
    port::{
        control,
        state::Port, //
    }, //
};
use rdma::port::Gid;

const BLOCK_SIZE: usize = 64;

#[derive(PartialEq, Eq)]
struct BlockId {
    table: Attribute,
    number: u32,
    /// The port's count of table changes from before the block was read.
    changes: u32,
}

/// The block of a port's tables that was read last.
#[derive(Default)]
pub(crate) struct LastBlock {
    block: Option<(BlockId, [u8; BLOCK_SIZE])>,
    /// The count of table changes, and the subnet prefix that was read after that many.
    prefix: Option<(u32, u64)>,
}

impl LastBlock {
    pub(crate) fn gid(&mut self, hca: &Hca, port: &Port, index: u16) -> Result<Gid> {
        let guid = u64::from_be_bytes(self.entry(hca, port, Attribute::GUID_INFO, index)?);
        let changes = port.cache.table_changes.get();
        let prefix = match self.prefix {
            Some((kept, prefix)) if kept == changes => prefix,
            _ => {
                self.prefix
                    .insert((changes, control::info(hca, port)?.gid_prefix()))
                    .1
            }
        };
        Ok((u128::from(prefix) << 64 | u128::from(guid)).to_be_bytes())
    }

    pub(crate) fn pkey(&mut self, hca: &Hca, port: &Port, index: u16) -> Result<u16> {
        self.entry(hca, port, Attribute::PKEY_TABLE, index)
            .map(u16::from_be_bytes)
    }

    fn entry<const SIZE: usize>(
        &mut self,
        hca: &Hca,
        port: &Port,
        table: Attribute,
        index: u16,
    ) -> Result<[u8; SIZE]> {
        let offset = usize::from(index) * SIZE;
        let name = BlockId {
            table,
            number: (offset / BLOCK_SIZE).try_into()?,
            changes: port.cache.table_changes.get(),
        };
        let block = match &self.block {
            Some((kept, block)) if *kept == name => block,
            _ => {
                let block = control::get(hca, port, table, name.number)?.data();
                &self.block.insert((name, block)).1
            }
        };
        let entry = block
            .get(offset % BLOCK_SIZE..)
            .and_then(<[u8]>::first_chunk);
        entry.copied().ok_or(EINVAL)
    }
}
