//! A loop whose instruction count no compiler can change.

const INSTRUCTIONS_PER_TURN: u64 = 2;

/// Returns whether this architecture has such a loop.
#[allow(unsafe_code)]
pub(super) fn execute(instructions: u64) -> bool {
    let _turns = (instructions / INSTRUCTIONS_PER_TURN).max(1);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the loop changes only its own register and the flags.
    unsafe {
        std::arch::asm!("2:", "dec {0}", "jnz 2b", inout(reg) _turns => _, options(nomem, nostack));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("2:", "subs {0}, {0}, #1", "b.ne 2b", inout(reg) _turns => _, options(nomem, nostack));
    }
    cfg!(any(target_arch = "x86_64", target_arch = "aarch64"))
}
