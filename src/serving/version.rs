//! A vLLM release number.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    major: u32,
    minor: u32,
    patch: u32,
}

impl Version {
    /// The oldest and the newest release whose flags and defaults were checked.
    pub const OLDEST: Self = Self::new(6, 0);
    pub const NEWEST: Self = Self::new(36, 0);

    /// The release `0.minor.patch`.
    pub const fn new(minor: u32, patch: u32) -> Self {
        Self { major: 0, minor, patch }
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

    /// Whether this release's flags and defaults were checked.
    pub fn is_known(self) -> bool {
        (Self::OLDEST..Self::new(Self::NEWEST.minor + 1, 0)).contains(&self)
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
    fn a_later_major_release_is_newer_and_unknown() {
        let version = Version::parse("1.7").unwrap();
        assert_eq!(version.to_string(), "1.7.0");
        assert!(version > Version::new(35, 0) && !version.is_known());
        assert!(Version::new(36, 9).is_known() && !Version::new(5, 5).is_known());
    }
}
