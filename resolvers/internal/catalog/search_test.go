package catalog

import (
	"strings"
	"testing"
	"unicode"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/width"
)

func TestSearchAcrossScripts(t *testing.T) {
	for _, c := range []struct{ name, matchingSearches, otherSearches string }{
		{"İzmir", "izmir IZMIR ızmır i\u0307zmir", ""},
		{"Diyarbakır", "DIYARBAKIR diyarbakir DİYARBAKIR", ""},
		{"Büro", "buro BU\u0308RO ｂüｒｏ", "buero"},
		{"Straße", "STRASSE STRAẞE", ""},
		{"Οδυσσεύς", "ΟΔΥΣΣΕΥΣ οδυς", ""},
		{"Łódź-Tromsø-Đà-Nẵng", "lodz TROMSO da-nang", ""},
		{"Cœur-Ærø", "coeur aero", ""},
		{"Ёлка-Ґанок", "елка ГАНОК", ""},
		{"ＧｉｔＨｕｂ２", "github2", ""},
		{"Work\u00ADﬂow", "workflow", ""},
		{"ガイド", "ｶﾞｲﾄﾞ カ\u3099イ", "カ カイト"},
		{"ﾊﾟｽ", "パス", "バス ハス"},
		{"한국", "한 \u1112\u1161\u11AB", "하 구"},
		{"काम", "काम का", "कम कोम"},
		{"\u095Bरा", "जरा ज\u093Cरा", "जर\u0940"},
		{"กิน", "กิน", "กน กัน"},
		{"שָׁלוֹם", "שלום", ""},
		{"مُحَمَّـد", "محمد", ""},
	} {
		for expected, searches := range map[bool]string{true: c.matchingSearches, false: c.otherSearches} {
			for search := range strings.FieldsSeq(searches) {
				if actual := strings.Contains(newSearchText(c.name), normalizeForSearch(search)); actual != expected {
					t.Errorf("search %q matches name %q: got %t, expected %t", search, c.name, actual, expected)
				}
			}
		}
	}
	if strings.Contains(newSearchText("a", "b"), normalizeForSearch("a\x00b")) {
		t.Error("a search matched across two fields")
	}
}

func TestSearchIgnoresCaseWidthAndNormalizationForm(t *testing.T) {
	const iotaSubscript = '\u0345' // an accent, though its upper case is the letter Ι
	for r := range rune(0x20000) {
		if !unicode.IsLetter(r) || unicode.SimpleFold(r) == iotaSubscript {
			continue
		}
		letter := string(r)
		expected := normalizeForSearch(letter)
		for _, other := range []string{string(unicode.SimpleFold(r)), strings.ToUpper(letter), norm.NFD.String(letter), width.Fold.String(letter), expected} {
			if actual := normalizeForSearch(other); actual != expected {
				t.Errorf("%+q normalizes to %+q, but %+q to %+q", letter, expected, other, actual)
			}
		}
	}
}
