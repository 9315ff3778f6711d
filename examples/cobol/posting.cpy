       01  POSTING.
           05  ACCOUNT-NUMBER      PIC X(15).
           05  INTEREST            PIC S9(9)V99  COMP-3.
           05  NEW-BALANCE         PIC S9(11)V99 COMP-3.
