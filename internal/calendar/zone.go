package calendar

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// ID stands for a calendar in this process, where a pointer has no room. 0 stands for none.
type ID uint16

// most is over three calendars for each zone of the database.
const most = 1 << 12

var (
	// byID is written only under known's lock.
	byID  [most]atomic.Pointer[Calendar]
	known struct {
		sync.Mutex
		ids map[identity]ID
	}
)

type identity struct {
	// zone is in lower case.
	zone string
	unit time.Duration
}

// Calendar returns nil for an ID that Find has not given.
func (id ID) Calendar() *Calendar { return byID[id%most].Load() }

// Find returns the calendar of a unit in a zone of the time zone database. The case of its name does not matter, and a space reads as '_'.
func Find(zone string, unit time.Duration) (ID, error) {
	name := strings.ReplaceAll(strings.Join(strings.Fields(strings.ReplaceAll(zone, "/", " / ")), "_"), "_/_", "/")
	key := identity{strings.ToLower(name), unit}
	if slices.Contains([]string{"local", "localtime", "posixrules"}, key.zone) {
		return 0, fmt.Errorf(`the time zone %q differs between machines, want a name such as "Europe/Berlin" or "UTC"`, zone)
	}
	known.Lock()
	defer known.Unlock()
	if id, ok := known.ids[key]; ok {
		return id, nil
	}
	location := Load(name)
	if location == nil || len(known.ids)+1 == most {
		return 0, fmt.Errorf(`the time zone %.60q is not in this machine's database, want a name such as "Europe/Berlin" or "UTC"`, zone)
	}
	if known.ids == nil {
		known.ids = map[identity]ID{}
	}
	id := ID(len(known.ids) + 1)
	known.ids[key] = id
	byID[id].Store(&Calendar{Zone: location, Unit: unit})
	return id, nil
}

var (
	namePattern = regexp.MustCompile(`^[\w+-]{1,30}(/[\w+-]{1,30}){0,2}$`)
	wordPattern = regexp.MustCompile(`[a-z]+`)
	// oddWords are those in the names of zones that do not have just one capital, at the start.
	oddWords = strings.Fields(`au es of US GB GMT UTC UCT IN ACT NSW LHI McMurdo DumontDUrville ComodRivadavia DeNoronha EasterIsland BajaNorte BajaSur`)
)

// Load returns the zone of a name in any case, or nil. It tries the database's own spellings first, so that a zone has one name however it was typed.
func Load(name string) *time.Location {
	lower := strings.ToLower(name)
	if !namePattern.MatchString(name) {
		return nil
	}
	for _, spelling := range []string{wordPattern.ReplaceAllStringFunc(lower, capitalise), strings.ToUpper(name), name} {
		if location, err := time.LoadLocation(spelling); err == nil {
			return location
		}
	}
	return nil
}

func capitalise(word string) string {
	if i := slices.IndexFunc(oddWords, func(odd string) bool { return strings.EqualFold(odd, word) }); i >= 0 {
		return oddWords[i]
	}
	return strings.ToUpper(word[:1]) + word[1:]
}
