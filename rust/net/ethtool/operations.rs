// SPDX-License-Identifier: GPL-2.0

//! The trait behind `struct ethtool_ops`.

use super::{
    flow::FlowRule,
    link::{
        LinkSettings,
        ModuleKind, //
    },
    settings::{
        Coalescing,
        HashFunction,
        HashedFields,
        Pause,
        PauseFrames,
        PerDirection,
        Report,
        Rss,
        RssChange, //
    }, //
};
use crate::{
    extack::Extack,
    rtnl::Rtnl, //
};
use kernel::{
    error::VTABLE_DEFAULT_ERROR,
    prelude::*,
    str::CString, //
};

/// The `ethtool` side of a driver. Each method is optional, and may be called while the interface
/// is closed. If one fails, its setting stays as it was.
#[vtable]
pub trait Operations {
    /// The bytes in the RSS key.
    const RSS_KEY_SIZE: u32 = 0;

    /// Names the firmware's version, for `ethtool -i`.
    fn firmware_version(&self) -> Result<CString> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Lists the statistics of `ethtool -S`. Under one hold of the RTNL the list must stay the same.
    fn statistics(&self, _rtnl: &Rtnl, _report: &mut Report<'_>) {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Says how the link is.
    fn link_settings(&self, _rtnl: &Rtnl) -> Result<LinkSettings> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Changes the speeds that it may have.
    fn set_link_settings(&self, _rtnl: &Rtnl, _wanted: &LinkSettings) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// The sizes of the rings, and the largest that they can have.
    fn ring_sizes(&self, _rtnl: &Rtnl) -> [PerDirection; 2] {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Changes them, to no more than the largest.
    fn set_ring_sizes(&self, _rtnl: &Rtnl, _sizes: PerDirection) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// The numbers of queues, and the most that there can be.
    fn queue_counts(&self, _rtnl: &Rtnl) -> [PerDirection; 2] {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Changes them, to no more than the most.
    fn set_queue_counts(&self, _rtnl: &Rtnl, _counts: PerDirection) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Says how interrupts are moderated.
    fn coalescing(&self, _rtnl: &Rtnl) -> Coalescing {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Changes that.
    fn set_coalescing(&self, _rtnl: &Rtnl, _wanted: Coalescing) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Says how pause frames are used.
    fn pause(&self, _rtnl: &Rtnl) -> Pause {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Changes that.
    fn set_pause(&self, _rtnl: &Rtnl, _wanted: Pause) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Counts the pause frames, if the device can.
    fn pause_frames(&self, _rtnl: &Rtnl) -> Option<PauseFrames> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// The length of the RSS table. Write the next three methods with it.
    fn rss_table_size(&self, _rtnl: &Rtnl) -> u32 {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Says how flows are spread over the queues.
    fn rss(&self, _rtnl: &Rtnl, _report: Rss<'_>) -> HashFunction {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Changes that.
    fn set_rss(&self, _rtnl: &Rtnl, _change: RssChange<'_>, _extack: Extack<'_>) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Says what the hash covers.
    fn hashed_fields(&self, _rtnl: &Rtnl) -> HashedFields {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// The number of locations for flow rules, if there can be any. Write the next two with it.
    fn flow_rule_capacity(&self, _rtnl: &Rtnl) -> Result<u32> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// The rule at `location`.
    fn flow_rule(&self, _rtnl: &Rtnl, _location: u32) -> Option<FlowRule> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Puts `rule` at `location`, which has been checked, or removes what is there.
    fn set_flow_rule(&self, _rtnl: &Rtnl, _location: u32, _rule: Option<FlowRule>) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// The index of the PTP clock by which the device stamps packets, if it does. Must not sleep.
    fn clock_index(&self) -> Option<u32> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Names the self-tests, none of which disturbs traffic. Write the next method with it.
    fn tests(&self) -> &'static [&'static str] {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Runs the test at `index` in [`Self::tests`].
    fn self_test(&self, _rtnl: &Rtnl, _index: usize) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Says what is plugged in. Write the next method with it.
    fn module_kind(&self, _rtnl: &Rtnl) -> Result<ModuleKind> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Fills `data` from the module's EEPROM, within the length that its kind has.
    fn read_module(&self, _rtnl: &Rtnl, _offset: u32, _data: &mut [u8]) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}
