// SPDX-License-Identifier: GPL-2.0

//! The ABI of libmlx4, as in `include/uapi/rdma/mlx4-abi.h`.

use super::{
    clock::Clock,
    qp,
    ConnectX,
    RingMap, //
};
use crate::{
    abi::{
        User,
        UserAbi,
        UserQueue,
        UserRecords, //
    },
    context::{
        Context,
        RecordPin,
        RECORD_PAGE, //
    },
    cq::CompletionQueues,
    hardware::Hardware,
    limits::power,
    log2,
    mr::Pd,
    qp::{
        Geometry,
        Shape,
        Wanted, //
    },
    records::Doorbells, //
};
use hca::{
    connectx::{
        CqRecord,
        ReceiveRecord, //
    },
    registers::UAR_BAR, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};
use rdma::{
    device::DriverId,
    mr::{
        Access,
        AccessFlag, //
    },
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

/// The start of the response. What follows it is about Ethernet, and reads as zero.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct DeviceResponse {
    comp_mask: u32,
    response_length: u32,
    hca_core_clock_offset: u64,
    max_inl_recv_sz: u32,
    reserved: u32,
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

/// The size of a BlueFlame register and how many a page has, if there are any.
fn blueflame(hardware: &Hardware<ConnectX>) -> Option<(u16, u16)> {
    let caps = &hardware.about.caps;
    // Each UAR has a second page, in an array that follows the UARs.
    let needed = 2 * u64::from(hardware.limits().uars.end) * PAGE_SIZE as u64;
    let fits = hardware
        .function()
        .resource_len(UAR_BAR.into())
        .is_ok_and(|len| len >= needed);
    let size = power(caps.log_blueflame_register_size(), hca::PAGE_SHIFT);
    let count =
        power(caps.log_blueflame_registers_per_page(), 15).min(hca::PAGE_SIZE as u32 / size);
    // CAST: Neither is above the adapter's page size.
    (caps.blueflame() && fits).then_some((size as u16, count as u16))
}

/// Makes a ring of the first `size` bytes of `pinned`, which must start a page.
fn list_ring(hardware: &Hardware<ConnectX>, pinned: Umem, size: u64) -> Result<RingMap> {
    if pinned.offset(PAGE_SIZE) != 0 || pinned.length() < size {
        return Err(EINVAL);
    }
    let pages = pinned
        .blocks(PAGE_SIZE)?
        .take(usize::try_from(size)?.div_ceil(PAGE_SIZE));
    Ok(RingMap {
        list: hardware.tables.mtt.list(pages)?,
        _pinned: Some(pinned),
    })
}

/// Pins the record of `size` bytes at `address`. A size of zero means that the queue has none.
fn pin_record(user: &User<'_, ConnectX>, address: u64, size: usize) -> Result<UserRecords> {
    let offset = address % RECORD_PAGE;
    let pin = match offset.checked_rem(size as u64) {
        None => None,
        Some(0) => Some(RecordPin::new(
            user,
            address - offset,
            address - offset,
            |_| Ok(None),
        )?),
        Some(_) => return Err(EINVAL),
    };
    Ok(UserRecords {
        doorbells: Doorbells {
            uar: user.context.uar(),
            records: [pin.as_ref().map_or(0, |pin| pin.bus_address + offset), 0],
        },
        _pins: [pin, None],
    })
}

impl QueueRequest {
    /// Holds a ring of work requests, and its record.
    fn pin(
        &self,
        hardware: &Hardware<ConnectX>,
        user: &User<'_, ConnectX>,
        ring_size: u64,
        record_size: usize,
    ) -> Result<UserQueue<ConnectX>> {
        let pinned = user.pin(self.buf_addr, ring_size, Access::empty())?;
        Ok(UserQueue {
            map: list_ring(hardware, pinned, ring_size)?,
            records: pin_record(user, self.db_addr, record_size)?,
        })
    }
}

impl QpRequest {
    /// The library has laid the send queue out, and the receive queue follows from `wanted`.
    fn shape(&self, hardware: &Hardware<ConnectX>, wanted: &Wanted) -> Result<Shape> {
        let (limits, cap) = (hardware.limits(), &wanted.cap);
        let strides = qp::MIN_LOG_SEND_STRIDE..=log2(limits.max_wqe_size.next_power_of_two());
        if !strides.contains(&self.log_sq_stride)
            || self.log_sq_bb_count > log2(limits.max_wr + qp::MAX_SPARE_SENDS)
            || self.inl_recv_sz != 0
            || wanted.own_receives && (cap.max_recv_wr == 0 || cap.max_recv_sge == 0)
        {
            return Err(EINVAL);
        }

        let send = Geometry {
            offset: 0,
            slots: 1 << self.log_sq_bb_count,
            log_stride: self.log_sq_stride,
            capacity: cap.max_send_wr,
            max_sge: cap.max_send_sge,
        };
        // The library takes the size of its ring from these.
        let mut receive = qp::receive_queue(hardware, wanted);
        receive.capacity = receive.slots;
        Ok(Shape {
            max_inline: cap.max_inline_data,
            no_prefetch: self.sq_no_prefetch != 0,
            ..qp::arrange(send, receive)
        })
    }
}

impl UserAbi for ConnectX {
    const DRIVER_ID: DriverId = DriverId::Mlx4;
    const MATCH_BY_PCI_ID: bool = false;
    const RINGS_ARE_REGIONS: bool = false;

    fn abi_version(hardware: &Hardware<Self>) -> u32 {
        if hardware.about.caps.cqe_64() {
            VERSION
        } else {
            VERSION_WITHOUT_CAPS
        }
    }

    fn describe_context(hardware: &Hardware<Self>, udata: Udata<'_>) -> Result {
        let (bf_reg_size, bf_regs_per_page) = blueflame(hardware).unwrap_or_default();
        let short = ShortContextResponse {
            qp_tab_size: hardware.limits().qps.end,
            bf_reg_size,
            bf_regs_per_page,
        };
        if Self::abi_version(hardware) == VERSION_WITHOUT_CAPS {
            return udata.respond(&short);
        }
        udata.respond(&ContextResponse {
            dev_caps: LARGE_CQE,
            short,
            cqe_size: Self::cqe_size(hardware),
        })
    }

    fn describe_device(hardware: &Hardware<Self>, udata: Udata<'_>) -> Result {
        // The request has only a mask of extensions, of which there are none.
        if udata.read_extensible::<u64>(0)? != 0 {
            return Err(EOPNOTSUPP);
        }
        let clock = hardware.chip.clock.as_ref();
        let clock_offset = clock.and_then(Clock::offset_in_page);
        udata.respond(&DeviceResponse {
            comp_mask: clock_offset.map_or(0, |_| HAS_CLOCK_OFFSET),
            response_length: udata
                .response_len()
                .min(size_of::<DeviceResponse>())
                .try_into()?,
            hca_core_clock_offset: clock_offset.unwrap_or(0),
            max_inl_recv_sz: 0,
            reserved: 0,
        })
    }

    fn mmap(hardware: &Hardware<Self>, context: &Context, request: Mmap<'_>) -> Result {
        match request.page_offset() {
            DOORBELL_PAGE => context.map_page(request, 0, Caching::Uncached),
            BLUEFLAME_PAGE if blueflame(hardware).is_some() => {
                context.map_page(request, hardware.limits().uars.end, Caching::WriteCombining)
            }
            CLOCK_PAGE => hardware.chip.clock.as_ref().ok_or(EOPNOTSUPP)?.map(request),
            _ => Err(EINVAL),
        }
    }

    fn user_cq(
        hardware: &Hardware<Self>,
        user: User<'_, Self>,
        buffer: Option<Umem>,
        size: u64,
    ) -> Result<UserQueue<Self>> {
        let request: QueueRequest = user.udata.read()?;
        let own = || user.pin(request.buf_addr, size, AccessFlag::LocalWrite.into());
        Ok(UserQueue {
            map: list_ring(hardware, buffer.map_or_else(own, Ok)?, size)?,
            records: pin_record(&user, request.db_addr, CqRecord::SIZE)?,
        })
    }

    fn resized_user_cq(
        hardware: &Hardware<Self>,
        user: User<'_, Self>,
        size: u64,
        _current: &RingMap,
    ) -> Result<RingMap> {
        let address: u64 = user.udata.read()?;
        let pinned = user.pin(address, size, AccessFlag::LocalWrite.into())?;
        list_ring(hardware, pinned, size)
    }

    fn user_qp(
        hardware: &Hardware<Self>,
        user: User<'_, Self>,
        _pd: &Pd,
        wanted: &Wanted,
    ) -> Result<(Shape, UserQueue<Self>)> {
        let request: QpRequest = user.udata.read()?;
        let shape = request.shape(hardware, wanted)?;
        let record_size = if wanted.own_receives {
            ReceiveRecord::SIZE
        } else {
            0
        };
        let queue = request
            .queue
            .pin(hardware, &user, shape.size.into(), record_size)?;
        Ok((shape, queue))
    }

    fn user_srq(
        hardware: &Hardware<Self>,
        user: User<'_, Self>,
        _pd: &Pd,
        size: u64,
    ) -> Result<UserQueue<Self>> {
        let request: QueueRequest = user.udata.read()?;
        request.pin(hardware, &user, size, ReceiveRecord::SIZE)
    }
}
