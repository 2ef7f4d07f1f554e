//! An engine's release number.

use std::fmt;

/// The version that a server runs. It has no order, so that an unread one is never taken for the oldest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Release {
    Known(Version),
    #[default]
    Unread,
}

/// A release number, such as 0.11.2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    major: u32,
    minor: u32,
    patch: u32,
}

impl Version {
    /// The release `0.minor.patch`.
    pub const fn new(minor: u32, patch: u32) -> Self {
        Self { major: 0, minor, patch }
    }

    /// The release `major.0.0`.
    pub const fn major(major: u32) -> Self {
        Self { major, minor: 0, patch: 0 }
    }

    /// Reads `0.11.2`, `v0.12.0rc1` or `0.11.2.dev690+g67475a6e8`.
    ///
    /// A build from a checkout without tags calls itself `0.1.devN` whatever its age, so it has no version.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().trim_start_matches('v');
        let release = text.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
        let mut numbers = release.split('.').map(|number| number.parse().ok());
        let (major, minor) = (numbers.next()??, numbers.next()??);
        let version = Self { major, minor, patch: numbers.next().flatten().unwrap_or(0) };
        (version > Self::new(1, 0)).then_some(version)
    }

    /// The next minor release: 0.12.0 for 0.11.2.
    pub const fn next_minor(self) -> Self {
        Self { minor: self.minor + 1, patch: 0, ..self }
    }
}

impl Release {
    pub fn version(self) -> Option<Version> {
        match self {
            Self::Known(version) => Some(version),
            Self::Unread => None,
        }
    }

    /// Whether it is known to be `version` or later.
    pub fn is_from(self, version: Version) -> bool {
        self.version().is_some_and(|known| known >= version)
    }

    /// Whether it is known to be older than `version`.
    pub fn is_before(self, version: Version) -> bool {
        self.version().is_some_and(|known| known < version)
    }
}

impl From<Option<Version>> for Release {
    fn from(version: Option<Version>) -> Self {
        version.map_or(Self::Unread, Self::Known)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_are_ignored() {
        for text in
            ["0.11.2", "v0.11.2", "0.11.2rc1", "0.11.2.dev69+g674.d2025", "0.11.2.post1", "0.11.2+cpu"]
        {
            assert_eq!(Version::parse(text), Some(Version::new(11, 2)), "{text}");
        }
    }

    #[test]
    fn untagged_builds_and_junk_have_no_version() {
        for text in ["0.1.dev184+gd4e", "0.0.0", "dev", "", "7", "0.99999999999.1"] {
            assert_eq!(Version::parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_later_major_release_is_newer() {
        let version = Version::parse("1.7").unwrap();
        assert_eq!(version.to_string(), "1.7.0");
        assert!(version > Version::new(35, 0));
    }

    #[test]
    fn an_unread_release_is_neither_old_nor_new() {
        let version = Version::new(14, 0);
        assert!(!Release::Unread.is_before(version) && !Release::Unread.is_from(version));
        assert!(Release::Known(version).is_from(version) && !Release::Known(version).is_before(version));
    }
}
