//! The two scalar types that have a restricted range.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use jiff::{SignedDuration, civil};

use crate::CommitNumber;

/// A time or a place that cannot be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RangeError {
    /// The time is before the year 1 or after the year 9999.
    #[error("a timestamp must lie in the years 1 to 9999")]
    Timestamp,
    /// The text is not a time with a date, a time of day and an offset.
    #[error("a timestamp is written like 2024-05-01T12:00:00Z")]
    TimestampText,
    /// The latitude or the longitude is not on the globe.
    #[error("a geo point needs a latitude from -90 to 90 and a longitude from -180 to 180")]
    GeoPoint,
}

/// A moment in the years 1 to 9999, to the microsecond. The default is the Unix epoch.
///
/// `Display` and `FromStr` use RFC 3339, and so does serde in formats such as JSON. Binary formats get
/// the microseconds. It converts to and from `SystemTime`, and through that to any date library's types.
/// Adding or subtracting a `Duration` stops at [`MIN`](Self::MIN) and [`MAX`](Self::MAX).
///
/// ```
/// # use kindred_format::entity::Timestamp;
/// let noon: Timestamp = "2024-05-01T14:00:00.25+02:00".parse()?;
/// assert_eq!(noon.to_string(), "2024-05-01T12:00:00.250Z");
/// # Ok::<(), kindred_format::entity::RangeError>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// 0001-01-01T00:00:00Z.
    pub const MIN: Self = Self(-62_135_596_800_000_000);
    /// 9999-12-31T23:59:59.999999Z.
    pub const MAX: Self = Self(253_402_300_799_999_999);

    /// The system clock's time.
    pub fn now() -> Self {
        SystemTime::now().try_into().unwrap_or(Self::MAX)
    }

    /// The time `micros` microseconds after the Unix epoch.
    #[inline]
    pub fn from_unix_micros(micros: i64) -> Result<Self, RangeError> {
        let in_range = (Self::MIN.0..=Self::MAX.0).contains(&micros);
        if in_range { Ok(Self(micros)) } else { Err(RangeError::Timestamp) }
    }

    /// The microseconds since the Unix epoch.
    pub fn unix_micros(self) -> i64 {
        self.0
    }

    /// How long after `earlier` it is, unless it is before that.
    pub fn duration_since(self, earlier: Self) -> Option<Duration> {
        (self.0 - earlier.0).try_into().ok().map(Duration::from_micros)
    }

    fn shifted(self, micros: i128) -> Self {
        Self((i128::from(self.0) + micros).clamp(Self::MIN.0.into(), Self::MAX.0.into()) as i64)
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        self.shifted(duration.as_micros().cast_signed())
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        self.shifted(-duration.as_micros().cast_signed())
    }
}

impl CommitNumber {
    /// When the commit was made, by the clock of its machine. If that clock had been set back, it is a
    /// moment after the commit before. Release 1.0 counted its commits from 1, so they have no time.
    pub fn time(self) -> Option<Timestamp> {
        const LEAST_TIME: u64 = 1 << 48;
        let micros = Some(self.get()).filter(|&number| number >= LEAST_TIME)?;
        Timestamp::from_unix_micros(micros.try_into().ok()?).ok()
    }
}

/// Civil times are used throughout, since the library's instants end a day before the year 9999 does.
pub(super) const EPOCH: civil::DateTime = civil::date(1970, 1, 1).at(0, 0, 0, 0);

/// In UTC, with no, three or six digits of a second.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = [(1_000_000, 0), (1000, 3)]
            .into_iter()
            .find(|(unit, _)| self.0 % unit == 0)
            .map_or(6, |(_, digits)| digits);
        write!(f, "{:.digits$}Z", EPOCH.saturating_add(SignedDuration::from_micros(self.0)))
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Rounds down to a whole microsecond.
impl FromStr for Timestamp {
    type Err = RangeError;

    fn from_str(text: &str) -> Result<Self, RangeError> {
        let pieces = Pieces::parse(text).map_err(|_| RangeError::TimestampText)?;
        let (time, offset) =
            pieces.time().zip(pieces.to_numeric_offset()).ok_or(RangeError::TimestampText)?;
        let since_epoch = pieces.date().to_datetime(time).duration_since(EPOCH)
            - offset.duration_since(Offset::UTC);
        Self::from_unix_micros(
            since_epoch
                .as_nanos()
                .div_euclid(1000)
                .try_into()
                .map_err(|_| RangeError::Timestamp)?,
        )
    }
}

/// Rounds down to a whole microsecond.
impl TryFrom<SystemTime> for Timestamp {
    type Error = RangeError;

    fn try_from(time: SystemTime) -> Result<Self, RangeError> {
        let micros = match time.duration_since(UNIX_EPOCH) {
            Ok(after) => i64::try_from(after.as_micros()),
            Err(before) => i64::try_from(before.duration().as_nanos().div_ceil(1000)).map(|n| -n),
        };
        Self::from_unix_micros(micros.map_err(|_| RangeError::Timestamp)?)
    }
}

impl From<Timestamp> for SystemTime {
    fn from(Timestamp(micros): Timestamp) -> Self {
        let distance = Duration::from_micros(micros.unsigned_abs());
        if micros < 0 { UNIX_EPOCH - distance } else { UNIX_EPOCH + distance }
    }
}

/// A place on Earth, in degrees. To serde it is a struct with the fields `latitude` and `longitude`.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct GeoPoint {
    latitude: f64,
    longitude: f64,
}

impl GeoPoint {
    /// Checks that the coordinates are on the globe.
    pub fn new(latitude: f64, longitude: f64) -> Result<Self, RangeError> {
        let on_globe = latitude.abs() <= 90.0 && longitude.abs() <= 180.0;
        if on_globe { Ok(Self { latitude, longitude }) } else { Err(RangeError::GeoPoint) }
    }

    /// Degrees north of the equator.
    pub fn latitude(self) -> f64 {
        self.latitude
    }

    /// Degrees east of Greenwich.
    pub fn longitude(self) -> f64 {
        self.longitude
    }
}
