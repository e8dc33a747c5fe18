// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Safe views of the work requests that a program posts.

use crate::av::Av;
use crate::object;
use crate::sys::{self, ibv_ah, ibv_recv_wr, ibv_send_wr, ibv_sge};
use hca::wqe::BindSegment;
use queue::layout::Transport;
use queue::segment::{SgList, Sge};
use queue::wqe::{Datagram, Remote};
use std::{iter, ptr, slice};

#[inline(always)]
fn sge(sge: &ibv_sge) -> Sge {
    Sge {
        address: sge.addr,
        length: sge.length,
        lkey: sge.lkey,
    }
}

/// The list of a request.
#[derive(Clone, Copy, Default)]
pub struct Sges<'a>(&'a [ibv_sge]);

impl SgList for Sges<'_> {
    #[inline(always)]
    fn entries(self) -> impl DoubleEndedIterator<Item = Sge> + ExactSizeIterator {
        self.0.iter().map(sge)
    }
}

/// A list that the compiler knows to have one entry.
#[derive(Clone, Copy)]
pub struct OneSge(Sge);

impl SgList for OneSge {
    #[inline(always)]
    fn entries(self) -> impl DoubleEndedIterator<Item = Sge> + ExactSizeIterator {
        iter::once(self.0)
    }
}

/// What says where a send goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Addressing {
    Connection,
    /// The request's address handle.
    Handle,
    /// The first bytes of its data, which is at the addresses in its list.
    Frame,
}

impl Addressing {
    #[inline(always)]
    pub fn of(transport: Transport) -> Self {
        match transport {
            Transport::Ud => Self::Handle,
            Transport::RawPacket => Self::Frame,
            _ => Self::Connection,
        }
    }
}

macro_rules! request {
    ($view:ident, $raw:ident $(, $fact:ident: $type:ty)?) => {
        /// # Invariants
        ///
        /// The request, those chained to it and all that they point to are valid during `'a`.
        /// The `addressing` of a send is that of its QP, or else `Connection`.
        #[derive(Clone, Copy)]
        pub struct $view<'a> {
            raw: &'a $raw,
            $($fact: $type,)?
        }

        impl<'a> $view<'a> {
            /// # Safety
            ///
            /// `raw` is null, or meets the invariant.
            #[inline(always)]
            pub unsafe fn new(raw: *mut $raw $(, $fact: $type)?) -> Option<Self> {
                // SAFETY: By the safety requirements.
                unsafe { raw.as_ref().map(|raw| Self { raw $(, $fact)? }) }
            }

            pub fn as_ptr(self) -> *mut $raw {
                ptr::from_ref(self.raw).cast_mut()
            }

            #[inline(always)]
            pub fn next(self) -> Option<Self> {
                // SAFETY: By the invariant.
                unsafe { Self::new(self.raw.next $(, self.$fact)?) }
            }

            #[inline(always)]
            pub fn id(self) -> u64 {
                self.raw.wr_id
            }

            /// The list, unless it has more than `most` entries.
            #[inline(always)]
            pub fn sges(self, most: u32) -> Option<Sges<'a>> {
                match u32::try_from(self.raw.num_sge)
                    .ok()
                    .filter(|&len| len <= most)?
                {
                    0 => Some(Sges::default()),
                    // SAFETY: By the invariant.
                    len => Some(Sges(unsafe {
                        slice::from_raw_parts(self.raw.sg_list, len as usize)
                    })),
                }
            }

            /// The list, if it has one entry, of 1 byte to under 2 GiB.
            #[inline(always)]
            pub fn only_sge(self) -> Option<OneSge> {
                // SAFETY: By the invariant.
                let only = (self.raw.num_sge == 1).then(|| sge(unsafe { &*self.raw.sg_list }));
                only.filter(|sge| sge.length as i32 > 0).map(OneSge)
            }
        }
    };
}

request!(SendWr, ibv_send_wr, addressing: Addressing);
request!(RecvWr, ibv_recv_wr);

/// An accessor of a union has meaning only for the operations that define its fields.
impl<'a> SendWr<'a> {
    #[inline(always)]
    pub fn opcode(self) -> sys::ibv_wr_opcode {
        self.raw.opcode
    }

    #[inline(always)]
    pub fn flags(self) -> u32 {
        self.raw.send_flags
    }

    /// The key to invalidate, or the immediate data in network order.
    #[inline(always)]
    pub fn word(self) -> u32 {
        // SAFETY: Both fields of the union are integers.
        unsafe { self.raw.__bindgen_anon_1.imm_data }
    }

    #[inline(always)]
    pub fn remote(self) -> Remote {
        // SAFETY: Its fields are integers.
        let rdma = unsafe { &self.raw.wr.rdma };
        Remote {
            address: rdma.remote_addr,
            rkey: rdma.rkey,
        }
    }

    /// The target, the value to compare or add, and the value to swap in.
    pub fn atomic(self) -> (Remote, u64, u64) {
        // SAFETY: Its fields are integers.
        let atomic = unsafe { &self.raw.wr.atomic };
        let remote = Remote {
            address: atomic.remote_addr,
            rkey: atomic.rkey,
        };
        (remote, atomic.compare_add, atomic.swap)
    }

    pub fn srqn(self) -> u32 {
        // SAFETY: It is an integer.
        unsafe { self.raw.qp_type.xrc.remote_srqn }
    }

    /// The destination of a request on a UD QP, unless it has no address handle.
    #[inline(always)]
    pub fn datagram(self) -> Option<Datagram<'a>> {
        // SAFETY: By the invariant, a request on a UD QP has null or an address handle of ours.
        unsafe {
            let ud = &self.raw.wr.ud;
            let is_there = self.addressing == Addressing::Handle && !ud.ah.is_null();
            let av = is_there.then(|| object::data::<ibv_ah, Av>(ud.ah))?;
            Some(Datagram {
                ethernet: av.ethernet,
                address: &av.words,
                qpn: ud.remote_qpn,
                qkey: ud.remote_qkey,
            })
        }
    }

    /// The first bytes of a request's data on a raw packet QP, unless it has too few.
    pub fn destination_mac(self) -> Option<[u8; 6]> {
        let sges = self
            .sges(u32::MAX)
            .filter(|_| self.addressing == Addressing::Frame)?;
        let addresses = |sge: &ibv_sge| (sge.addr..).take(sge.length as usize);
        let (mut addresses, mut mac) = (sges.0.iter().flat_map(addresses), [0; 6]);
        for byte in &mut mac {
            // SAFETY: By the invariant, the list of such a request names readable memory.
            *byte = unsafe { (addresses.next()? as *const u8).read_volatile() };
        }
        Some(mac)
    }

    /// The body of a request to bind a window, unless it lacks its window or a region for its bytes.
    pub fn bind(self) -> Option<BindSegment> {
        if self.opcode() != sys::IBV_WR_BIND_MW {
            return None;
        }
        // SAFETY: By the invariant, the window and the region of such a request are null or valid.
        let (bind, window_type, region_key) = unsafe {
            let bind = &self.raw.__bindgen_anon_2.bind_mw;
            let region_key = bind.bind_info.mr.as_ref().map(|region| region.lkey);
            (bind, bind.mw.as_ref()?.type_, region_key)
        };
        let info = &bind.bind_info;
        let allows = |flag| info.mw_access_flags & flag != 0;
        let segment = BindSegment::zeroed()
            .with_atomic(allows(sys::IBV_ACCESS_REMOTE_ATOMIC))
            .with_remote_write(allows(sys::IBV_ACCESS_REMOTE_WRITE))
            .with_remote_read(allows(sys::IBV_ACCESS_REMOTE_READ))
            .with_zero_based(allows(sys::IBV_ACCESS_ZERO_BASED))
            .with_type_2(window_type == sys::IBV_MW_TYPE_2)
            .with_window_key(bind.rkey)
            .with_region_key(region_key.or((info.length == 0).then_some(0))?)
            .with_address(info.addr)
            .with_length(info.length);
        Some(segment)
    }

    /// The data of an inline request, if that is one entry of 1 to `most` bytes.
    #[inline(always)]
    pub fn only_inline(self, most: u32) -> Option<&'a [u8]> {
        let OneSge(sge) = self.only_sge()?;
        // SAFETY: By the invariant, the list of an inline request names readable memory.
        (self.flags() & sys::IBV_SEND_INLINE != 0 && sge.length <= most).then(|| unsafe {
            slice::from_raw_parts(sge.address as *const u8, sge.length as usize)
        })
    }

    /// The data of an inline request, unless it has more than `most` bytes.
    #[inline(always)]
    pub fn inline_data(self, most: u32) -> Option<impl Iterator<Item = &'a [u8]>> {
        let sges = self
            .sges(u32::MAX)
            .filter(|_| self.flags() & sys::IBV_SEND_INLINE != 0)?
            .0;
        let total: u64 = sges.iter().map(|sge| u64::from(sge.length)).sum();
        let buffers = sges.iter().filter(|sge| sge.length != 0).map(|sge| {
            // SAFETY: By the invariant, the list of an inline request names readable memory.
            unsafe { slice::from_raw_parts(sge.addr as *const u8, sge.length as usize) }
        });
        (total <= most.into()).then_some(buffers)
    }
}
