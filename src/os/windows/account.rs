//! The account that this process runs as, and the access list that admits it alone.

use std::ffi::c_void;
use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW, SDDL_REVISION_1,
};
use windows_sys::Win32::Security::{GetTokenInformation, TOKEN_QUERY, TOKEN_USER, TokenUser};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::{check, wide};

/// Memory that the system has allocated for us.
pub(super) struct Allocated(pub *mut c_void);

impl Drop for Allocated {
    fn drop(&mut self) {
        // SAFETY: the calls that make these values name `LocalFree` as the way to free them.
        unsafe { LocalFree(self.0) };
    }
}

/// Returns the account's security identifier, such as `S-1-5-21-…-1001`.
pub fn identifier() -> io::Result<String> {
    // The buffer has the alignment of `TOKEN_USER`, and room for it and the longest identifier.
    let (mut token, mut buffer, mut length, mut text) = (null_mut(), [0_usize; 32], 0, null_mut());
    let (user, size) = (buffer.as_mut_ptr().cast::<TOKEN_USER>(), size_of_val(&buffer) as u32);
    // SAFETY: each pointer leads to a local value, which is read only after a call has filled it.
    // The text ends with a zero.
    unsafe {
        check(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &raw mut token))?;
        let token = OwnedHandle::from_raw_handle(token);
        let token = token.as_raw_handle();
        check(GetTokenInformation(token, TokenUser, user.cast(), size, &raw mut length))?;
        check(ConvertSidToStringSidW((*user).User.Sid, &raw mut text))?;
        let _allocated = Allocated(text.cast());
        let units = (0..).map(|index| *text.add(index)).take_while(|unit| *unit != 0);
        Ok(String::from_utf16_lossy(&Vec::from_iter(units)))
    }
}

pub fn ids() -> Option<(u32, u32)> {
    None
}

pub fn other_groups() -> Vec<u32> {
    Vec::new()
}

/// Returns a security descriptor that admits only this account and the system, whose services share
/// files with an engine. It inherits nothing, and what is created inside inherits it.
pub(super) fn private_descriptor() -> io::Result<Allocated> {
    let text = wide(format!("D:P(A;OICI;FA;;;{})(A;OICI;FA;;;SY)", identifier()?));
    let mut descriptor = null_mut();
    // SAFETY: the text ends with a zero, and the length of the result may be left out.
    check(unsafe {
        ConvertStringSecurityDescriptorToSecurityDescriptorW(
            text.as_ptr(),
            SDDL_REVISION_1,
            &raw mut descriptor,
            null_mut(),
        )
    })?;
    Ok(Allocated(descriptor))
}
