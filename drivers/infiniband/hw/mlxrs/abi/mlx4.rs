// SPDX-License-Identifier: GPL-2.0

//! The ABI of libmlx4, as in `include/uapi/rdma/mlx4-abi.h`.

use super::{
    extension,
    Described,
    UserAbi,
    UserQueue,
    UserRing, //
};
use crate::context::{
    Caller,
    Context,
    RecordPin,
    RECORD_PAGE, //
};
use hca::{
    connectx::{
        CqRecord,
        HashFunction,
        ReceiveRecord,
        RSS_KEY_SIZE, //
    },
    registers::UAR_BAR, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};
use mlxrs_core::{
    address::DoorbellAddress,
    caps::power,
    hca::Hca,
    pd::Pd,
    qp::rss::{
        HashFields,
        Spread, //
    }, //
};
use queue::{
    connectx::layout,
    layout::{
        QpLayout,
        QpParams, //
    }, //
};
use rdma::{
    device::DriverId,
    mr::{
        Access,
        AccessFlag, //
    },
    qp::QpType,
    umem::Umem,
    user::{
        Caching,
        Mmap,
        Udata, //
    }, //
};
use zerocopy_derive::Immutable;

/// Libraries that predate 64-byte CQEs know only this version, so it is used whenever it will do.
const VERSION_WITHOUT_CAPS: u32 = 3;
const VERSION: u32 = 4;

const LARGE_CQE: u32 = 1 << 0;

const DOORBELL_PAGE: usize = 0;
const BLUEFLAME_PAGE: usize = 1;
const CLOCK_PAGE: usize = 3;

/// In [`DeviceResponse::comp_mask`].
const HAS_CLOCK_OFFSET: u32 = 1 << 0;

/// The one hash function that the ABI can name.
const TOEPLITZ: u8 = 1 << 0;

// Each has one bit for the source and one for the destination. The adapter hashes both or neither.
const HASH_IPV4: u64 = 0b11;
const HASH_IPV6: u64 = 0b11 << 2;
const HASH_TCP: u64 = 0b11 << 4;
const HASH_UDP: u64 = 0b11 << 6;

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct ShortContextResponse {
    qp_tab_size: u32,
    bf_reg_size: u16,
    bf_regs_per_page: u16,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct ContextResponse {
    dev_caps: u32,
    short: ShortContextResponse,
    cqe_size: u32,
}

#[derive(IntoBytes, Immutable)]
#[repr(C, packed)]
struct Extended<R>(R, [u32; 2]);

#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct DeviceResponse {
    comp_mask: u32,
    response_length: u32,
    hca_core_clock_offset: u64,
    max_inl_recv_sz: u32,
    reserved: u32,
    rx_hash_fields_mask: u64,
    rx_hash_function: u8,
    reserved_for_rss: [u8; 7],
    max_tso: u32,
    tso_qp_types: u32,
}

/// The request for a CQ or an SRQ, and the start of that for a QP.
#[derive(FromBytes)]
#[repr(C)]
struct QueueRequest {
    buf_addr: u64,
    db_addr: u64,
}

#[derive(FromBytes)]
#[repr(C)]
struct QpRequest {
    queue: QueueRequest,
    log_sq_bb_count: u8,
    log_sq_stride: u8,
    sq_no_prefetch: u8,
    reserved: u8,
    inl_recv_sz: u32,
}

#[derive(FromBytes)]
#[repr(C)]
struct WqRequest {
    queue: QueueRequest,
    log_range_size: u8,
    reserved: [u8; 3],
    comp_mask: u32,
}

#[derive(FromBytes)]
#[repr(C)]
struct RssQpRequest {
    rx_hash_fields_mask: u64,
    rx_hash_function: u8,
    reserved: [u8; 7],
    rx_hash_key: [u8; RSS_KEY_SIZE],
    extensions: u64,
}

/// `EOPNOTSUPP` unless the request is empty or all zeros, as one with only a mask of extensions is.
pub(crate) fn expect_no_extensions(udata: Udata<'_>) -> Result {
    udata.read_extensible::<[u8; 0]>(0).map(drop)
}

/// Holds a new receive work queue's ring of `size` bytes, and its record. Also returns how many
/// numbers the library wants set aside.
pub(crate) fn wq(hca: &Hca, caller: &dyn Caller, size: u64) -> Result<(u16, Described)> {
    let request: WqRequest = caller.udata().read()?;
    let range = power(request.log_range_size, 31);
    if request.comp_mask != 0 || request.reserved != [0; 3] || range > hca.caps.max_rss_queues() {
        return Err(EOPNOTSUPP);
    }
    let queue = request.queue.pin(hca, caller, size, ReceiveRecord::SIZE)?;
    Ok((range.try_into()?, queue))
}

fn hashable_fields(hca: &Hca) -> u64 {
    HASH_IPV4 | HASH_IPV6 | HASH_TCP | (u64::from(hca.caps.dev.udp_rss()) * HASH_UDP)
}

/// Reads how a new QP is to spread frames over so many `queues` from the `first` on.
pub(crate) fn spread(hca: &Hca, udata: Udata<'_>, (first, queues): (u32, u32)) -> Result<Spread> {
    let request: RssQpRequest = udata.read()?;
    let mask = request.rx_hash_fields_mask;
    let pairs = [HASH_IPV4, HASH_IPV6, HASH_TCP, HASH_UDP];
    let [ipv4, ipv6, tcp, udp] = pairs.map(|pair| mask & pair != 0);
    let is_supported = request.rx_hash_function == TOEPLITZ
        && (request.reserved, request.extensions) == ([0; 7], 0)
        && mask & !hashable_fields(hca) == 0
        && pairs.iter().all(|&pair| [0, pair].contains(&(mask & pair)))
        && (ipv4 || ipv6 || mask == 0);
    let spread = Spread {
        first,
        queues,
        function: HashFunction::TOEPLITZ,
        key: request.rx_hash_key,
        fields: HashFields {
            ipv4,
            ipv6,
            tcp,
            udp,
        },
    };
    is_supported.then_some(spread).ok_or(EOPNOTSUPP)
}

/// The size of a BlueFlame register and how many a page has, if there are any.
fn blueflame(hca: &Hca) -> Option<(u16, u16)> {
    let caps = &hca.caps.dev;
    // Each UAR has a second page, in an array that follows the UARs.
    let needed = 2 * u64::from(hca.limits().uars.end) * PAGE_SIZE as u64;
    let fits = hca
        .function()
        .resource_len(UAR_BAR.into())
        .is_ok_and(|len| len >= needed);
    let size = power(caps.log_blueflame_register_size(), hca::PAGE_SHIFT);
    let count =
        power(caps.log_blueflame_registers_per_page(), 15).min(hca::PAGE_SIZE as u32 / size);
    // CAST: Neither is above the adapter's page size.
    (caps.blueflame() && fits).then_some((size as u16, count as u16))
}

/// The BAR and the offset of the clock, if a process may read it.
fn public_clock(hca: &Hca) -> Option<(u32, u64)> {
    hca.clock.as_ref().and(hca.caps.features.public_clock)
}

/// Pins the doorbell record of `size` bytes at `address`. A queue that has none has a size of zero.
fn with_record(
    caller: &dyn Caller,
    ring: UserRing,
    address: u64,
    size: usize,
) -> Result<Described> {
    let offset = address % RECORD_PAGE;
    let page = address - offset;
    let pin = match offset.checked_rem(size as u64) {
        None => None,
        Some(0) => Some(RecordPin::new(caller, page, page, |_| Ok(None))?),
        Some(_) => return Err(EINVAL),
    };
    let doorbells = DoorbellAddress {
        uar: caller.context().uar(),
        records: [pin.as_ref().map_or(0, |pin| pin.bus_address + offset), 0],
    };
    Ok((
        UserQueue {
            ring,
            records: [pin, None],
        },
        doorbells,
    ))
}

impl QueueRequest {
    /// Holds a ring of WQEs, and its doorbell record.
    fn pin(&self, hca: &Hca, caller: &dyn Caller, size: u64, record: usize) -> Result<Described> {
        let umem = caller.pin(self.buf_addr, size, Access::empty())?;
        with_record(
            caller,
            UserRing::pinned(hca, umem, size)?,
            self.db_addr,
            record,
        )
    }
}

pub(crate) struct Mlx4;

impl UserAbi for Mlx4 {
    const DRIVER_ID: DriverId = DriverId::Mlx4;
    const MATCH_BY_PCI_ID: bool = false;

    fn version(hca: &Hca) -> u32 {
        if hca.caps.dev.cqe_64() {
            VERSION
        } else {
            VERSION_WITHOUT_CAPS
        }
    }

    fn describe_context(hca: &Hca, udata: Udata<'_>) -> Result {
        let (bf_reg_size, bf_regs_per_page) = blueflame(hca).unwrap_or_default();
        let short = ShortContextResponse {
            qp_tab_size: hca.limits().qps.end,
            bf_reg_size,
            bf_regs_per_page,
        };
        if Self::version(hca) == VERSION_WITHOUT_CAPS {
            return udata.respond(&Extended(short, extension(hca)));
        }
        let response = ContextResponse {
            dev_caps: LARGE_CQE,
            short,
            cqe_size: hca.caps.cqe_size(),
        };
        udata.respond(&Extended(response, extension(hca)))
    }

    fn describe_device(hca: &Hca, udata: Udata<'_>) -> Result {
        expect_no_extensions(udata)?;
        let has_rss = hca.caps.max_rss_queues() != 0;
        let has_tso = hca.caps.has_roce() && hca.caps.features.lso;
        let clock_offset = public_clock(hca).map(|(_, offset)| offset % PAGE_SIZE as u64);
        udata.respond(&DeviceResponse {
            comp_mask: clock_offset.map_or(0, |_| HAS_CLOCK_OFFSET),
            response_length: udata
                .response_len()
                .min(size_of::<DeviceResponse>())
                .try_into()?,
            hca_core_clock_offset: clock_offset.unwrap_or(0),
            rx_hash_fields_mask: u64::from(has_rss) * hashable_fields(hca),
            rx_hash_function: u8::from(has_rss) * TOEPLITZ,
            max_tso: u32::from(has_tso) << hca.caps.dev.log_max_lso_size(),
            tso_qp_types: u32::from(has_tso) << QpType::RawPacket as u32,
            ..DeviceResponse::default()
        })
    }

    fn mmap(hca: &Hca, context: &Context, request: Mmap<'_>) -> Result {
        match request.page_offset() {
            DOORBELL_PAGE => context.map_page(request, 0, Caching::Uncached),
            BLUEFLAME_PAGE if blueflame(hca).is_some() => {
                context.map_page(request, hca.limits().uars.end, Caching::WriteCombining)
            }
            CLOCK_PAGE => {
                let (bar, offset) = public_clock(hca).ok_or(EOPNOTSUPP)?;
                let page = offset - offset % PAGE_SIZE as u64;
                request
                    .read_only()?
                    .map_bar(bar, page, PAGE_SIZE, Caching::Uncached)
            }
            _ => Err(EINVAL),
        }
    }

    fn cq(hca: &Hca, caller: &dyn Caller, buffer: Option<Umem>, size: u64) -> Result<Described> {
        let request: QueueRequest = caller.udata().read()?;
        let own = || caller.pin(request.buf_addr, size, AccessFlag::LocalWrite.into());
        let ring = UserRing::pinned(hca, buffer.map_or_else(own, Ok)?, size)?;
        with_record(caller, ring, request.db_addr, CqRecord::SIZE)
    }

    fn resized_cq(hca: &Hca, caller: &dyn Caller, size: u64, _: &UserRing) -> Result<UserRing> {
        let address: u64 = caller.udata().read()?;
        let umem = caller.pin(address, size, AccessFlag::LocalWrite.into())?;
        UserRing::pinned(hca, umem, size)
    }

    fn qp(
        hca: &Hca,
        caller: &dyn Caller,
        _pd: &Pd,
        params: &QpParams,
    ) -> Result<(QpLayout, Described)> {
        let request: QpRequest = caller.udata().read()?;
        if request.inl_recv_sz != 0 {
            return Err(EINVAL);
        }
        let (log_slots, log_stride) = (request.log_sq_bb_count, request.log_sq_stride);
        let mut layout = layout::of_library(&hca.limits().wq, params, log_slots, log_stride)?;
        layout.no_prefetch = request.sq_no_prefetch != 0;
        let record = usize::from(params.has_rq) * ReceiveRecord::SIZE;
        let queue = request.queue.pin(hca, caller, layout.size.into(), record)?;
        Ok((layout, queue))
    }

    fn srq(hca: &Hca, caller: &dyn Caller, _pd: &Pd, size: u64) -> Result<Described> {
        let request: QueueRequest = caller.udata().read()?;
        request.pin(hca, caller, size, ReceiveRecord::SIZE)
    }
}
